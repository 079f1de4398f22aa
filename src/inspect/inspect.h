#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "forevec/embedder.h"

namespace forevec {

// A text to inspect, with its embedding options.
struct InspectionInput {
  std::string text;
  std::string instruction;  // Empty: use the recipe's default.
  Role role = Role::document;
  std::string gold_output;  // Expected answer to `instruction`. May be empty.
};

struct InspectOptions {
  Options embedder;                     // `progress` also reports the inspection.
  std::vector<InspectionInput> inputs;  // One or two.
};

// Returns attention weights and similarity attributions as the JSON object described in
// docs/inspect.md.
std::string inspect(const InspectOptions& options);

// Renders `inspection_json` as a self-contained HTML page.
std::string render_inspection_page(std::string_view inspection_json);

}  // namespace forevec
