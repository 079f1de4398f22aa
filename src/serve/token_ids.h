#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "tokenizer/tokenizer.h"

// Reads an input field that holds a string, a list of token ids, or a list of either. Ids are
// decoded to text, which is then inserted into the template like any other text.
namespace forevec::serve {

// Ids are of the model's vocabulary. Special tokens at either end are dropped.
std::vector<std::string> read_native_inputs(const Json& body, std::string_view key,
                                            const Tokenizer& tokenizer);

// Ids are of OpenAI's cl100k vocabulary. Throws if the request's `model` or the ids themselves
// indicate that the client used another tokenizer, such as the model's `tokenizer`.
std::vector<std::string> read_cl100k_inputs(const Json& body, std::string_view key,
                                            const Tokenizer& tokenizer,
                                            std::string_view user_agent);

}  // namespace forevec::serve
