#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "forevec/types.h"

// The encodings of OpenAI's API.
namespace forevec {

// Decodes ids of OpenAI's cl100k vocabulary. A partial character at either end becomes U+FFFD.
std::string decode_cl100k(std::span<const Token> ids);

// Encodes UTF-8 `text` as cl100k ids. Special token strings are encoded as ordinary text.
std::vector<Token> encode_cl100k(const std::string& text);

// Returns tiktoken's encoding for `model_name`, such as "Cl100kBase", or "" for an unknown model.
std::string get_tiktoken_encoding(const std::string& model_name);

std::string encode_base64(std::span<const std::byte> bytes);

}  // namespace forevec
