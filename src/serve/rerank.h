#pragma once

#include <string_view>

#include "serve/http_error.h"
#include "serve/request_context.h"

namespace forevec::serve {

// TEI's request format, or Cohere's if the body has `documents`, as clients of vLLM and llama.cpp
// send.
HttpResponse handle_tei_rerank(const RequestContext& context);
HttpResponse handle_tei_rerank_body(const RequestContext& context, const Json& body);

// The request format of Cohere and Jina.
HttpResponse handle_cohere_rerank(const RequestContext& context);
HttpResponse make_cohere_error_response(HttpStatus status, std::string_view message);

// Scores from 0 to 1 in input order, for Hugging Face's sentence-similarity task.
HttpResponse handle_reranker_similarity(const RequestContext& context, const Json& body,
                                        const ServedReranker& served_model);

}  // namespace forevec::serve
