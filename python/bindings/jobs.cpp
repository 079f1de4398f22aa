#include <nanobind/ndarray.h>

#include "backends/torch/loader/loader.h"
#include "base/system.h"
#include "convert.h"

namespace forevec::python {
namespace {

std::vector<Aspect> pop_aspects(KeywordArguments& keywords) {
  std::map<std::string, std::string> instructions;
  keywords.pop_into("aspects", instructions);
  std::vector<Aspect> aspects;
  for (const auto& [name, instruction] : instructions) aspects.push_back({name, instruction});
  return aspects;
}

nb::object run_job(const std::function<std::string()>& job) {
  const std::string json = run_without_gil(job);
  rethrow_logging_error();
  return to_python_string(json);
}

nb::object evaluate_tasks(const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  EvalOptions options{.embedder = {.progress = keywords.pop_progress(true)},
                      .log_message = log_to_python};
  std::vector<std::string> tasks;
  add_eval_options(keywords, options, tasks);
  options.task.aspects = pop_aspects(keywords);
  keywords.check_all_consumed();
  const std::vector<std::filesystem::path> paths(tasks.begin(), tasks.end());
  return run_job([&] { return format_results_json(evaluate(paths, options)); });
}

nb::object tune_recipe(const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  TuneOptions options{.embedder = {.progress = keywords.pop_progress(true)},
                      .log_message = log_to_python};
  std::filesystem::path data_path;
  add_tune_options(keywords, options, data_path);
  options.task.aspects = pop_aspects(keywords);
  keywords.check_all_consumed();
  return run_job([&] { return format_tune_json(tune(data_path, options)); });
}

// `all_reduce` receives a tensor view of the trainer's buffer, and must outlive the returned
// function.
std::function<void(const libtorch::Buffer&)> make_all_reduce(nb::handle all_reduce) {
  return [all_reduce](const libtorch::Buffer& buffer) {
    const nb::gil_scoped_acquire gil;
    nb::ndarray<nb::pytorch, float> tensor(
        buffer.values, {static_cast<std::size_t>(buffer.size)}, {}, {}, nb::dtype<float>(),
        buffer.gpu ? nb::device::cuda::value : nb::device::cpu::value, buffer.gpu.value_or(0));
    all_reduce(tensor.cast(nb::rv_policy::reference));
  };
}

nb::object train_model(int rank, int rank_count, nb::handle all_reduce,
                       const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  TrainOptions options{.log_message = log_to_python};
  keywords.pop_into("objective", options.objective);
  keywords.pop_into("data", options.data);
  add_train_options(keywords, options);
  if (rank_count > 1) options.ranks = {rank, rank_count, make_all_reduce(all_reduce)};
  options.progress = options.model.progress = keywords.pop_progress(true);
  keywords.check_all_consumed();
  return run_job([&] { return train(options).json(); });
}

void set_plugin_path(nb::handle value) {
  std::filesystem::path path;
  read_value(value, "path", path);
  libtorch::set_plugin_path(path);
}

}  // namespace

void bind_jobs(nb::module_& module) {
  module.def("evaluate", evaluate_tasks);
  module.def("tune", tune_recipe);
  // Positional only, because `rank` is also a LoRA keyword argument.
  module.def("train", train_model, nb::arg(), nb::arg(), nb::arg().none(), nb::arg("keywords"));
  module.def("set_plugin_path", set_plugin_path);
  module.def("count_usable_cores", count_usable_cores);
}

}  // namespace forevec::python
