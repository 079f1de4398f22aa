#pragma once

#include <string_view>

#include "serve/http_error.h"
#include "serve/request_context.h"

// Handlers for the three supported APIs, one source file each. routes.cpp maps paths to them.
namespace forevec::serve {

namespace openai {
HttpResponse handle_embeddings(const RequestContext& context);
HttpResponse handle_models(const RequestContext& context);
HttpResponse make_error_response(HttpStatus status, std::string_view message);
}  // namespace openai

// Hugging Face's text-embeddings-inference.
namespace tei {
HttpResponse handle_embed(const RequestContext& context);
HttpResponse handle_similarity(const RequestContext& context);
HttpResponse handle_inferred_task(const RequestContext& context);
HttpResponse handle_tokenize(const RequestContext& context);
HttpResponse handle_info(const RequestContext& context);
HttpResponse make_error_response(HttpStatus status, std::string_view message);
}  // namespace tei

namespace ollama {
HttpResponse handle_embed(const RequestContext& context);
HttpResponse handle_embeddings(const RequestContext& context);
HttpResponse handle_show(const RequestContext& context);
HttpResponse handle_tags(const RequestContext& context);
HttpResponse handle_version(const RequestContext& context);
HttpResponse make_error_response(HttpStatus status, std::string_view message);
}  // namespace ollama

}  // namespace forevec::serve
