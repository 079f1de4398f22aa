#include "ffi/document.h"

#include <forevec-bridge/src/document.rs.h>

#include "ffi/call.h"

namespace forevec {
namespace {

Document parse_document(std::string_view source, ffi::ParsedDocument (*parse)(rust::Str)) {
  const ffi::ParsedDocument parsed = call_rust(
      "cannot parse a document", [&] { return parse(rust::Str(source.data(), source.size())); });
  Document document{std::string(parsed.text)};
  for (const auto& [begin, end, level, title] : parsed.headings) {
    document.headings.emplace_back(begin, end, level, std::string(title));
  }
  for (const auto& [offset, depth] : parsed.boundaries) {
    document.boundaries.emplace_back(offset, depth);
  }
  for (const auto& [offset, line] : parsed.line_starts) {
    document.line_starts.emplace_back(offset, static_cast<int>(line));
  }
  return document;
}

}  // namespace

Document parse_plain_text(std::string_view source) {
  return parse_document(source, ffi::parse_plain_text);
}

Document parse_markdown(std::string_view source) {
  return parse_document(source, ffi::parse_markdown);
}

Document parse_html(std::string_view source) { return parse_document(source, ffi::parse_html); }

}  // namespace forevec
