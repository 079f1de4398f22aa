#include "cli/summary.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/digest.h"
#include "embed/describe.h"
#include "frontend/console.h"
#include "recipe/enum_names.h"
#include "runtime/loaded_model.h"

namespace forevec::cli {
using nlohmann::ordered_json;

std::string EmbedSummary::format_text() const {
  const Pipeline& pipeline = embedder.pipeline();
  std::string lines = fmt::format("Embedded {} ({}) in {:.1f} s, {:.0f} tokens/s",
                                  format_count(statistics.cursor.row_count, "row"),
                                  format_count(statistics.token_count, "token"), statistics.seconds,
                                  statistics.token_count / statistics.seconds);
  if (output) lines += ", into " + *output;
  if (resumed_row_count > 0) lines += "\n  resumed after " + format_count(resumed_row_count, "row");
  if (statistics.empty_row_count > 0) {
    lines += fmt::format("\n  {}, with no vector",
                         format_count(statistics.empty_row_count, "empty row"));
  }
  if (statistics.long_row_count > 0) {
    lines +=
        fmt::format("\n  {} over the window, {}", format_count(statistics.long_row_count, "text"),
                    pipeline.recipe().overflow == Overflow::split ? "split" : "cut");
  }
  return lines + fmt::format("\n  {}, {}, {} dimensions\n  {} on {}\n  fingerprint {}",
                             pipeline.name(), pipeline.recipe().method, embedder.dimensions(),
                             get_enum_name(pipeline.loaded_model().precision),
                             describe_hardware(pipeline), embedder.fingerprint());
}

std::string EmbedSummary::format_json() const {
  ordered_json summary{{"output", output ? ordered_json(*output) : ordered_json()},
                       {"rows", statistics.cursor.row_count},
                       {"resumed_rows", resumed_row_count},
                       {"empty_rows", statistics.empty_row_count},
                       {"long_rows", statistics.long_row_count},
                       {"tokens", statistics.token_count},
                       {"seconds", statistics.seconds}};
  summary.update(describe_pipeline(embedder.pipeline()));
  return summary.dump(2, ' ', false, ordered_json::error_handler_t::replace) + "\n";
}

std::string compute_settings_digest(const Embedder& embedder, const Request& request, Dtype dtype) {
  auto description = describe_pipeline(embedder.pipeline());
  // The fingerprint covers the weights, so a model directory may move.
  description.at("recipe").erase("model");
  return compute_digest(
      ordered_json::array({description.at("fingerprint"), description.at("recipe"),
                           description.at("precision"), description.at("device"),
                           request.instructions, request.role, dtype})
          .dump());
}

}  // namespace forevec::cli
