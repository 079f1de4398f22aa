#pragma once

#include <string>
#include <vector>

#include "ffi/document.h"
#include "forevec/index.h"
#include "search/passages.h"
#include "tokenizer/tokenizer.h"

namespace forevec::search {

// `row.format` must be set.
Document parse_document(const IndexRow& row);

// A digest of the inputs that determine the passages and their line numbers. Empty for a row that
// is not a document.
std::string compute_markup_digest(const IndexRow& row);

// Splits at every heading, and then between blocks until each passage has at most about
// `max_tokens` with its heading path. A table or code block is not split up to 1.4 times that.
// Split offsets are content-defined, so an edit leaves most passages unchanged.
std::vector<Passage> split_document(const Document& document, const Tokenizer& tokenizer,
                                    int max_tokens);

}  // namespace forevec::search
