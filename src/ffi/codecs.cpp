#include "ffi/codecs.h"

#include <forevec-bridge/src/codecs.rs.h>

#include "ffi/call.h"

namespace forevec {

std::string decode_cl100k(std::span<const Token> ids) {
  return std::string(call_rust("token ids must be of OpenAI's cl100k vocabulary",
                               [&] { return ffi::decode_cl100k({ids.data(), ids.size()}); }));
}

std::vector<Token> encode_cl100k(const std::string& text) {
  const auto ids = call_rust("cannot encode as cl100k", [&] { return ffi::encode_cl100k(text); });
  return {ids.begin(), ids.end()};
}

std::string get_tiktoken_encoding(const std::string& model_name) {
  return std::string(call_rust("cannot look up the tiktoken encoding",
                               [&] { return ffi::get_tiktoken_encoding(model_name); }));
}

std::string encode_base64(std::span<const std::byte> bytes) {
  const auto* data = reinterpret_cast<const std::uint8_t*>(bytes.data());
  return std::string(call_rust<Error>("cannot encode base64",
                                      [&] { return ffi::encode_base64({data, bytes.size()}); }));
}

}  // namespace forevec
