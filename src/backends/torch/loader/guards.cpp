#include "backends/torch/loader/guards.h"

#include <utility>

#include "backends/torch/loader/library.h"
#include "forevec/error.h"

namespace forevec::libtorch {
namespace {

template <class Function>
auto call_with_result(void (&call)(const std::function<void()>&), const Function& function) {
  decltype(function()) result;
  call([&] { result = function(); });
  return result;
}

class GuardedEngine final : public Engine {
 public:
  explicit GuardedEngine(std::unique_ptr<Engine> engine) : engine_(std::move(engine)) {}

  void prepare(int depth) override {
    call_plugin([&] { engine_->prepare(depth); });
  }
  std::vector<Matrix> run(const Batch& batch, const std::vector<BatchOutputRequest>& requests,
                          const YieldCallback& on_yield) override {
    return call_with_result(
        call_plugin, [&] { return engine_->run(batch, requests, wrap_exceptions(on_yield)); });
  }
  PendingResults submit(const Batch& batch, const std::vector<BatchOutputRequest>& requests,
                        const YieldCallback& on_yield) override {
    return [pending_results = call_with_result(call_plugin, [&] {
              return engine_->submit(batch, requests, wrap_exceptions(on_yield));
            })] { return call_with_result(call_plugin, pending_results); };
  }
  TokenPredictions predict_tokens(const Matrix& hidden_states, int token_count,
                                  int top_k) override {
    return call_with_result(
        call_plugin, [&] { return engine_->predict_tokens(hidden_states, token_count, top_k); });
  }
  [[nodiscard]] int get_token_budget() const override { return engine_->get_token_budget(); }
  [[nodiscard]] int get_max_cached_tokens() const override {
    return engine_->get_max_cached_tokens();
  }
  [[nodiscard]] std::string describe_hardware() const override {
    return engine_->describe_hardware();
  }

 private:
  std::unique_ptr<Engine> engine_;
};

class GuardedTrainer final : public Trainer {
 public:
  explicit GuardedTrainer(std::unique_ptr<Trainer> trainer) : trainer_(std::move(trainer)) {}

  Losses run_step(const Step& step) override {
    return call_with_result(call_plugin, [&] { return trainer_->run_step(step); });
  }
  Losses evaluate(const std::vector<Example>& examples) override {
    return call_with_result(call_plugin, [&] { return trainer_->evaluate(examples); });
  }
  Matrix compute_anchors(const std::vector<Example>& examples) override {
    return call_with_result(call_plugin, [&] { return trainer_->compute_anchors(examples); });
  }
  [[nodiscard]] std::vector<Parameter> list_parameters() const override {
    return trainer_->list_parameters();
  }
  [[nodiscard]] std::vector<float> read(const std::string& name, Slot slot) const override {
    return call_with_result(call_plugin, [&] { return trainer_->read(name, slot); });
  }
  void write(const std::string& name, Slot slot, std::span<const float> values) override {
    call_plugin([&] { trainer_->write(name, slot, values); });
  }
  [[nodiscard]] std::string describe_hardware() const override {
    return trainer_->describe_hardware();
  }

 private:
  std::unique_ptr<Trainer> trainer_;
};

class GuardedWeights final : public Weights {
 public:
  explicit GuardedWeights(std::shared_ptr<const Weights> weights) : weights_(std::move(weights)) {}

  [[nodiscard]] std::string compute_digest() const override {
    return call_with_result(call_host, [&] { return weights_->compute_digest(); });
  }
  [[nodiscard]] LayerWeights read_layer(int index) const override {
    return call_with_result(call_host, [&] { return weights_->read_layer(index); });
  }
  [[nodiscard]] NormWeights read_final_norm() const override {
    return call_with_result(call_host, [&] { return weights_->read_final_norm(); });
  }
  void embed(std::int32_t token, int position, std::span<float> row,
             int token_type) const override {
    call_host([&] { weights_->embed(token, position, row, token_type); });
  }
  [[nodiscard]] Matrix read_output_embedding(std::int32_t first_token,
                                             int token_count) const override {
    return call_with_result(
        call_host, [&] { return weights_->read_output_embedding(first_token, token_count); });
  }
  void read_token_embedding(std::int32_t token, std::span<float> row) const override {
    call_host([&] { weights_->read_token_embedding(token, row); });
  }
  [[nodiscard]] const EmbeddingAddends& get_embedding_addends() const override {
    return *call_with_result(call_host, [&] { return &weights_->get_embedding_addends(); });
  }
  [[nodiscard]] TypedLayerWeights read_typed_layer(int index) const override {
    return call_with_result(call_host, [&] { return weights_->read_typed_layer(index); });
  }
  [[nodiscard]] TypedMatrix read_typed_output_embedding(std::int32_t first_token,
                                                        int token_count) const override {
    return call_with_result(
        call_host, [&] { return weights_->read_typed_output_embedding(first_token, token_count); });
  }

 private:
  std::shared_ptr<const Weights> weights_;
};

}  // namespace

void call_plugin(const std::function<void()>& function) {
  const std::optional<PluginError> plugin_error = get_plugin().try_call(function);
  if (!plugin_error) return;
  if (plugin_error->cause) std::rethrow_exception(plugin_error->cause);
  throw Error(plugin_error->message);
}

void call_host(const std::function<void()>& function) {
  PluginError plugin_error;
  try {
    return function();
  } catch (...) {
    plugin_error.cause = std::current_exception();
  }
  get_plugin().throw_error(plugin_error);
}

std::unique_ptr<Engine> wrap_exceptions(std::unique_ptr<Engine> engine) {
  return std::make_unique<GuardedEngine>(std::move(engine));
}

std::unique_ptr<Trainer> wrap_exceptions(std::unique_ptr<Trainer> trainer) {
  return std::make_unique<GuardedTrainer>(std::move(trainer));
}

std::shared_ptr<const Weights> wrap_exceptions(std::shared_ptr<const Weights> weights) {
  return std::make_shared<GuardedWeights>(std::move(weights));
}

}  // namespace forevec::libtorch
