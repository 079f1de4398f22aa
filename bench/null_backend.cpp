// Measures the host's side of `forevec embed`, from reading rows to encoding .npy records, with an
// engine that computes nothing: `bench_null_backend MODEL FILE [INSTRUCTION...]`.

#include <chrono>
#include <cstdint>
#include <ctime>
#include <fstream>
#include <memory>
#include <numeric>
#include <print>
#include <string>
#include <utility>
#include <vector>

#include "cli/stream.h"
#include "embed/pipeline.h"
#include "io/sources.h"
#include "io/vector_encoder.h"
#include "runtime/loaded_model.h"

namespace forevec {
namespace {

// Has a GPU's token budget, and returns constant vectors.
class NullEngine final : public Engine {
 public:
  explicit NullEngine(ModelConfig config) : config_(std::move(config)) {}

  void prepare(int /*depth*/) override {}
  TokenPredictions predict_tokens(const Matrix& /*hidden_states*/, int /*token_count*/,
                                  int /*top_k*/) override {
    return {};
  }

  std::vector<Matrix> run(const Batch& /*batch*/, const std::vector<BatchOutputRequest>& requests,
                          const YieldCallback& /*on_yield*/) override {
    std::vector<Matrix> results;
    for (const BatchOutputRequest& request : requests) {
      const int width = config_.get_width(request.site);
      results.push_back({static_cast<int>(request.pools.size()), width,
                         std::vector<float>(request.pools.size() * width, 1)});
    }
    return results;
  }

  [[nodiscard]] int get_token_budget() const override { return 16384; }
  [[nodiscard]] std::string describe_hardware() const override { return "null"; }

 private:
  ModelConfig config_;
};

void run_benchmark(const std::string& model, const std::string& path,
                   const std::vector<std::string>& instructions) {
  const auto pipeline = std::make_shared<const Pipeline>(Options{.model = model, .device = "cpu"});
  const_cast<LoadedModel&>(pipeline->loaded_model()).engine =
      std::make_unique<NullEngine>(pipeline->config());
  const Embedder embedder = Embedder::from_pipeline(pipeline);
  const Request request{.instructions = instructions,
                        .progress = [](std::string_view, std::int64_t, std::int64_t) {}};
  const std::string output_path = "/dev/null";
  const TextInput input{.sources = find_sources({path}, std::nullopt, output_path)};
  const VectorEncoder encoder{.format = OutputFormat::npy,
                              .instructions = instructions,
                              .dimensions = static_cast<std::size_t>(embedder.dimensions())};
  std::ofstream output(output_path);

  std::int64_t token_count = 0;
  std::size_t vector_count = 0;
  const auto write_chunk = [&](const Chunk& chunk, const Embeddings& embeddings) {
    output << encoder.encode(chunk.ids, embeddings);
    token_count += std::reduce(embeddings.tokens.begin(), embeddings.tokens.end());
    vector_count += embeddings.tokens.size();
  };
  const std::clock_t start_cpu_time = std::clock();
  const auto start_time = std::chrono::steady_clock::now();
  std::chrono::duration<double> elapsed{};
  for (; elapsed.count() < 2; elapsed = std::chrono::steady_clock::now() - start_time) {
    ChunkReader reader(input, instructions.size());
    cli::embed_chunks(embedder, request, reader.next(), reader, 0, write_chunk);
  }
  const double cpu_seconds = static_cast<double>(std::clock() - start_cpu_time) / CLOCKS_PER_SEC;
  const auto tokens = static_cast<double>(token_count);
  std::println("{:.0f} tokens/s on {} threads, {:.0f} per CPU second, {:.0f} tokens per vector",
               tokens / elapsed.count(), pipeline->loaded_model().thread_count,
               tokens / cpu_seconds, tokens / static_cast<double>(vector_count));
}

}  // namespace
}  // namespace forevec

int main(int argc, char** argv) {
  if (argc < 3) {
    std::println(stderr, "usage: bench_null_backend MODEL FILE [INSTRUCTION...]");
    return 2;
  }
  try {
    forevec::run_benchmark(argv[1], argv[2], {argv + 3, argv + argc});
  } catch (const std::exception& error) {
    std::println(stderr, "{}", error.what());
    return 1;
  }
}
