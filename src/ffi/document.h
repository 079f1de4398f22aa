#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace forevec {

// The searchable text of a file, and its structure. Each list is sorted by offset in `text`.
struct Document {
  struct Heading {
    std::size_t begin = 0;
    std::size_t end = 0;
    int level = 0;  // 1-based.
    std::string title;
  };

  // The start of a block. `depth` counts the blocks that contain it.
  struct Boundary {
    // The depth between two lines of a table or of a code block.
    static constexpr std::uint8_t line_depth = 255;

    std::size_t offset = 0;
    std::uint8_t depth = 0;
  };

  // Maps the text starting at `offset` to the 1-based `line` of the source file.
  struct LineStart {
    std::size_t offset = 0;
    int line = 0;
  };

  std::string text;
  std::vector<Heading> headings;
  std::vector<Boundary> boundaries;
  std::vector<LineStart> line_starts;
};

// `source` must be valid UTF-8. Markdown keeps its markup except for `data:` URIs. HTML yields its
// visible text, without scripts, styles and navigation.
Document parse_plain_text(std::string_view source);
Document parse_markdown(std::string_view source);
Document parse_html(std::string_view source);

}  // namespace forevec
