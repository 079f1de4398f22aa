#include "inspect/inspect.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>

#include "base/fail.h"
#include "embed/beam.h"
#include "ffi/utf8.h"
#include "inspect/analysis.h"
#include "inspect/base_model.h"
#include "model/adapter.h"
#include "runtime/loaded_model.h"
#include "web/page.h"

namespace forevec {
namespace {

constexpr int max_input_tokens = 1024;
constexpr std::size_t max_gold_tokens = 64;
constexpr std::int64_t max_attention_weights = 10'000'000;
constexpr int predictions_per_position = 5;

void validate_options(const InspectOptions& options) {
  if (options.inputs.empty() || options.inputs.size() > 2) {
    fail("inspect accepts one text or a pair, not {}", options.inputs.size());
  }
  if (const std::string& device = options.embedder.device; device != "auto" && device != "cpu") {
    fail("inspect runs on the CPU only, not on {:?}: use the device cpu", device);
  }
  for (const InspectionInput& input : options.inputs) {
    if (input.text.empty()) fail("a text to inspect is empty");
    require_utf8(input.text, "the text");
    require_utf8(input.instruction, "the instruction");
    require_utf8(input.gold_output, "the gold output");
  }
}

// Returns `prompt` with its look-ahead tokens replaced by the gold output, as the teacher receives
// it.
Sequence make_teacher_sequence(const Sequence& prompt, const InputAnalysis& input_analysis) {
  Sequence sequence{.tokens = {prompt.tokens.begin(),
                               prompt.tokens.end() - input_analysis.traced_position_count + 1}};
  sequence.tokens.insert(sequence.tokens.end(), input_analysis.gold_tokens.begin(),
                         input_analysis.gold_tokens.end());
  return sequence;
}

void check_gold(const InputAnalysis& input_analysis, const ModelConfig& model_config) {
  if (input_analysis.traced_position_count == 0 || model_config.is_bidirectional) {
    fail(
        "a gold output is compared with the end of the prompt, which needs a causal model and a "
        "method that reads it, such as --method last");
  }
  if (input_analysis.gold_tokens.size() > max_gold_tokens) {
    fail("the gold output has {} tokens, but the limit of inspect is {}: shorten it",
         input_analysis.gold_tokens.size(), max_gold_tokens);
  }
  for (const Sequence& prompt : input_analysis.tokenized_input.sequences) {
    if (std::cmp_greater(make_teacher_sequence(prompt, input_analysis).tokens.size(),
                         model_config.max_position_embeddings)) {
      fail("the prompt and the gold output exceed the model's context of {} tokens: shorten them",
           model_config.max_position_embeddings);
    }
  }
}

InputAnalysis prepare_analysis(const Pipeline& pipeline, const InspectionInput& input) {
  const ModelConfig& model_config = pipeline.config();
  InputAnalysis input_analysis{
      .tokenized_input = pipeline.tokenize_input(input.text, input.instruction, input.role)};
  const TokenizedInput& tokenized_input = input_analysis.tokenized_input;
  if (tokenized_input.sequences.empty()) fail("the text {:?} has no tokens", input.text);
  if (tokenized_input.count_tokens() > max_input_tokens) {
    fail(
        "a text has {} tokens in its templates, but the limit of inspect is {}: shorten it, or "
        "truncate it with --max-tokens and --overflow cut",
        tokenized_input.count_tokens(), max_input_tokens);
  }
  if (std::ranges::any_of(tokenized_input.recipe->readouts, reads_final_positions)) {
    input_analysis.traced_position_count =
        1 + std::ranges::count_if(tokenized_input.sequences.front().tokens,
                                  [&](Token token) { return token >= model_config.vocab_size; });
  }
  const std::int64_t weights_per_token = std::int64_t{input_analysis.traced_position_count} *
                                         model_config.layer_count() * model_config.head_count;
  if (weights_per_token * tokenized_input.count_tokens() > max_attention_weights) {
    fail(
        "a text of {} tokens in its templates has too many attention weights to show: with this "
        "embedder, the limit of inspect is {} tokens",
        tokenized_input.count_tokens(), max_attention_weights / weights_per_token);
  }
  if (!input.gold_output.empty()) {
    input_analysis.gold_tokens = pipeline.tokenizer().encode(input.gold_output, false);
    check_gold(input_analysis, model_config);
  }
  return input_analysis;
}

ModelAnalysis prepare_analysis(const Pipeline& pipeline,
                               const std::vector<InspectionInput>& inputs) {
  ModelAnalysis analysis{pipeline};
  for (const InspectionInput& input : inputs)
    analysis.input_analyses.push_back(prepare_analysis(pipeline, input));
  return analysis;
}

// Returns the adapter's channel scales for the last hidden state, or an empty vector if it has
// none.
std::vector<float> get_channel_scales(const Pipeline& pipeline) {
  const auto& adapter = pipeline.loaded_model().source.adapter;
  return adapter ? Adapter(*adapter).read_channel_scales(pipeline.config().hidden_size)
                 : std::vector<float>();
}

void trace_gold_outputs(ModelAnalysis& analysis, const Tracer& teacher,
                        const std::vector<float>& channel_scales) {
  for (InputAnalysis& input_analysis : analysis.input_analyses) {
    for (const Sequence& prompt : input_analysis.tokenized_input.sequences) {
      Matrix& states = input_analysis.gold_states.emplace_back();
      if (input_analysis.gold_tokens.empty()) continue;
      Sequence sequence = make_teacher_sequence(prompt, input_analysis);
      states = teacher(sequence, static_cast<int>(input_analysis.gold_tokens.size())).hidden;
      for (int row = 0; row < states.row_count; ++row) {
        std::ranges::transform(states.row(row), channel_scales, states.row(row).begin(),
                               std::multiplies());
      }
    }
  }
}

void attribute_similarity(ModelAnalysis& analysis) {
  const std::vector<float> first_vector =
      analysis.input_analyses.front().tokenized_input.postprocess();
  const std::vector<float> last_vector =
      analysis.input_analyses.back().tokenized_input.postprocess();
  analysis.similarity = dot(first_vector, last_vector);
  for (InputAnalysis& input_analysis : analysis.input_analyses) {
    const bool is_first = &input_analysis == &analysis.input_analyses.front();
    const auto [terms, constant_term] =
        decompose_similarity(input_analysis.tokenized_input, analysis.pipeline.config(),
                             is_first ? last_vector : first_vector);
    input_analysis.attributions = compute_attributions(
        analysis.pipeline, input_analysis.tokenized_input, input_analysis.traces, terms);
    input_analysis.constant_term = constant_term;
  }
}

void add_predictions(ModelAnalysis& analysis) {
  Matrix states{.column_count = analysis.pipeline.config().hidden_size};
  for (const InputAnalysis& input_analysis : analysis.input_analyses) {
    for (const Trace& trace : input_analysis.traces) {
      states.row_count += trace.hidden.row_count;
      states.values.insert(states.values.end(), trace.hidden.values.begin(),
                           trace.hidden.values.end());
    }
  }
  if (states.row_count == 0 || analysis.pipeline.config().is_bidirectional) return;
  if (!analysis.pipeline.has_lm_head()) return;  // Many embedders are published without one.
  analysis.predictions = predict_tokens(analysis.pipeline, states, predictions_per_position);
}

}  // namespace

std::string inspect(const InspectOptions& options) {
  validate_options(options);
  Options embedder_options = options.embedder;
  embedder_options.device = "cpu";
  const bool has_instruction = std::ranges::any_of(
      options.inputs, [](const InspectionInput& input) { return !input.instruction.empty(); });
  const Pipeline pipeline = Pipeline(embedder_options).without_instructed_readouts(has_instruction);
  if (reads_distribution(pipeline.recipe().readouts)) {
    fail(
        "inspect cannot attribute the site \"distribution\" to tokens: add --site hidden to "
        "inspect the state that it is computed from");
  }
  std::vector analyses{prepare_analysis(pipeline, options.inputs)};
  std::string base_error;
  try {
    if (const auto base_pipeline =
            load_base_pipeline(analyses.front().pipeline, embedder_options)) {
      analyses.push_back(prepare_analysis(*base_pipeline, options.inputs));
    }
  } catch (const Error& error) {
    base_error = error.what();
  }

  const auto report_progress = [&](std::int64_t completed_count) {
    if (embedder_options.progress)
      embedder_options.progress("Inspecting", completed_count, std::ssize(analyses));
  };
  for (int completed_count = 0; ModelAnalysis& analysis : analyses) {
    report_progress(completed_count++);
    const Tracer tracer = make_tracer(analysis.pipeline, embedder_options.progress);
    for (InputAnalysis& input_analysis : analysis.input_analyses) {
      for (Sequence& prompt : input_analysis.tokenized_input.sequences) {
        input_analysis.traces.push_back(tracer(prompt, input_analysis.traced_position_count));
      }
    }
    // The base model encodes all gold outputs, like the teacher in training.
    if (&analysis == &analyses.back()) {
      for (ModelAnalysis& student_analysis : analyses) {
        trace_gold_outputs(student_analysis, tracer,
                           &student_analysis == &analysis
                               ? std::vector<float>()
                               : get_channel_scales(student_analysis.pipeline));
      }
    }
    attribute_similarity(analysis);
    add_predictions(analysis);
  }
  report_progress(std::ssize(analyses));
  return format_report(options.inputs, analyses, base_error);
}

std::string render_inspection_page(std::string_view inspection_json) {
  return make_standalone_page("inspect", inspection_json,
                              {"inspect-figures.js", "inspect-views.js", "inspect-shares.js",
                               "inspect-positions.js", "inspect.js"});
}

}  // namespace forevec
