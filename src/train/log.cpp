#include "train/log.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/json.h"

namespace forevec::training {
namespace {

// Returns, for each look-ahead position, the fraction of `examples` with an output token there.
std::vector<float> compute_supervised_fractions(const std::vector<libtorch::Example>& examples,
                                                int look_ahead_count) {
  std::vector<float> fractions;
  for (int look_ahead_index = 0; look_ahead_index < look_ahead_count; ++look_ahead_index) {
    const auto is_supervised = [&](const auto& example) {
      return std::ssize(example.output) > look_ahead_index;
    };
    fractions.push_back(static_cast<float>(std::ranges::count_if(examples, is_supervised)) /
                        examples.size());
  }
  return fractions;
}

struct Point {
  double step = 0;
  double loss = 0;
};

// Averages consecutive points down to at most 400, to limit the plot's size.
std::vector<Point> downsample_points(const std::vector<Point>& points) {
  const std::size_t window_size = (points.size() / 400) + 1;
  std::vector<Point> means;
  for (std::size_t start = 0; start < points.size(); start += window_size) {
    const std::size_t count = std::min(window_size, points.size() - start);
    Point& mean = means.emplace_back();
    for (std::size_t index = start; index < start + count; ++index) {
      mean = {mean.step + (points[index].step / count), mean.loss + (points[index].loss / count)};
    }
  }
  return means;
}

// An axis from 0 with at most six tick intervals of 1, 2 or 5 times a power of ten.
struct Axis {
  explicit Axis(double max_value) {
    const double magnitude = std::pow(10, std::floor(std::log10(max_value / 6)));
    for (const double factor : {10, 5, 2, 1}) {
      if (6 * factor * magnitude >= max_value) tick_interval = factor * magnitude;
    }
    interval_count = static_cast<int>(std::ceil(max_value / tick_interval));
  }
  [[nodiscard]] double normalize_value(double value) const {
    return value / (tick_interval * interval_count);
  }

  double tick_interval = 1;
  int interval_count = 1;
};

std::string render_svg(const std::vector<Point>& training_points,
                       const std::vector<Point>& validation_points) {
  Point max_point{6, 1e-6};
  for (const auto* points : {&training_points, &validation_points}) {
    for (const auto& [step, loss] : *points) {
      max_point = {std::max(max_point.step, step), std::max(max_point.loss, loss)};
    }
  }
  const Axis step_axis(max_point.step);
  const Axis loss_axis(max_point.loss);
  const auto to_x = [&](double step) { return 60 + (630 * step_axis.normalize_value(step)); };
  const auto to_y = [&](double loss) { return 350 - (310 * loss_axis.normalize_value(loss)); };

  std::string svg = R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 400" )"
                    R"(font-family="sans-serif" font-size="13">
<title>Loss by step</title>
<rect width="720" height="400" fill="white"/>
<text x="375" y="392" text-anchor="middle">step</text>
)";
  for (int tick = 0; tick <= loss_axis.interval_count; ++tick) {
    svg += fmt::format(R"(<path d="M60 {0:.1f}H690" stroke="#ddd"/>)"
                       R"(<text x="52" y="{0:.1f}" dy="4" text-anchor="end">{1:g}</text>)"
                       "\n",
                       to_y(tick * loss_axis.tick_interval), tick * loss_axis.tick_interval);
  }
  for (int tick = 0; tick <= step_axis.interval_count; ++tick) {
    svg += fmt::format(R"(<text x="{:.1f}" y="370" text-anchor="middle">{}</text>)"
                       "\n",
                       to_x(tick * step_axis.tick_interval), tick * step_axis.tick_interval);
  }
  const auto draw_curve = [&](const std::vector<Point>& points, const char* name, const char* color,
                              int left) {
    if (points.empty()) return;
    svg += fmt::format(R"(<text x="{0}" y="24" fill="{1}">{2}</text>)"
                       R"(<polyline fill="none" stroke="{1}" stroke-width="2" points=")",
                       left, color, name);
    for (const auto& [step, loss] : points)
      svg += fmt::format("{:.1f},{:.1f} ", to_x(step), to_y(loss));
    svg += "\"/>\n";
  };
  draw_curve(training_points, "training loss", "#0072b2", 60);
  draw_curve(validation_points, "validation loss", "#d55e00", 170);
  return svg + "</svg>\n";
}

}  // namespace

std::string format_step_record(const TrainingProgress& progress, std::int64_t row_count,
                               const libtorch::Step& step, const libtorch::Losses& losses,
                               const Settings& settings) {
  std::string line = fmt::format(
      R"({{"step": {}, "seconds": {:.3f}, "examples": {}, "learning_rate": {}, "loss": {}, )"
      R"("gradient_norm": {})",
      progress.step_count, progress.elapsed_seconds, row_count, step.learning_rate, losses.total,
      losses.gradient_norm);
  if (settings.objective == Objective::instemb) {
    line +=
        fmt::format(R"(, "answer": {}, "contrastive": {}, "distillation": {}, "supervised": {})",
                    losses.answer, losses.contrastive, losses.distillation,
                    compute_supervised_fractions(step.examples, settings.look_ahead_count));
  }
  return line + "}";
}

std::string format_validation_record(const TrainingProgress& progress, double loss) {
  return fmt::format(R"({{"step": {}, "validation_loss": {}}})", progress.step_count,
                     static_cast<float>(loss));
}

std::string render_loss_plot(std::string_view log) {
  std::vector<Point> training_points;
  std::vector<Point> validation_points;
  for (std::size_t end = 0; (end = log.find('\n')) != std::string_view::npos;
       log.remove_prefix(end + 1)) {
    const Json line = Json::parse(log.substr(0, end), "log.jsonl");
    const bool is_training_step = line.contains("loss");
    (is_training_step ? training_points : validation_points)
        .push_back({line.get<double>("step"),
                    line.get<float>(is_training_step ? "loss" : "validation_loss")});
  }
  return render_svg(downsample_points(training_points), downsample_points(validation_points));
}

}  // namespace forevec::training
