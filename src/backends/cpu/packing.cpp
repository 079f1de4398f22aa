#include "backends/cpu/packing.h"

#include <fmt/format.h>
#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <memory>
#include <utility>

#include "backends/cpu/memory.h"
#include "backends/cpu/workers.h"

namespace forevec::cpu {
namespace {

// Increment on any change to the bytes produced by calibration, quantization or packing.
constexpr int packing_version = 5;

// A packed layer is a sequence of cache-line-aligned arrays, each preceded by a cache line that
// holds its size.
std::size_t get_section_size(std::size_t byte_count) {
  return cache_line_size + round_up(byte_count, cache_line_size);
}

class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes) : remaining_(bytes) {}

  void read(Norm& norm) { norm = {.weight = read_array<float>(), .bias = read_array<float>()}; }

  void read(Linear& linear) {
    linear = {.output_count = read_array<int>()[0],
              .tiles = read_array<std::byte>(),
              .epilogues = read_array<EpilogueParameters>(),
              .transform = {read_array<float>(), read_array<float>(), read_array<float>()}};
  }

  template <class Part>
  void read(std::optional<Part>& parameter) {
    if (read_array<bool>()[0]) read(parameter.emplace());
  }

 private:
  template <class T>
  std::span<const T> read_array() {
    std::size_t size = 0;
    std::memcpy(&size, remaining_.data(), sizeof size);
    const std::span result(reinterpret_cast<const T*>(remaining_.data() + cache_line_size),
                           size / sizeof(T));
    remaining_ = remaining_.subspan(get_section_size(size));
    return result;
  }

  std::span<const std::byte> remaining_;
};

// Returns one tile of weights, zero-padded and multiplied by the inverse of `transform`. A
// non-finite weight propagates to the result through `sink_outputs`, as it would in f32.
Matrix extract_tile(const LinearWeights& linear, const ActivationTransform& transform,
                    int tile_index, EpilogueParameters& epilogue) {
  std::vector<float> inverse_factors = transform.smoothing_factors;
  // H H = block_size * I.
  for (float& factor : inverse_factors) factor = 1 / (factor * block_size);

  Matrix weights = Matrix::zeros(tile_columns, round_up(linear.matrix.column_count, block_size));
  const int first_row = tile_index * tile_columns;
  for (int i = 0; i < std::min(tile_columns, linear.matrix.row_count - first_row); ++i) {
    const std::span<float> row = weights.row(i);
    std::ranges::copy(linear.matrix.row(first_row + i), row.begin());
    if (!linear.bias.empty()) epilogue.bias[i] = linear.bias[first_row + i];
    if (inverse_factors.empty()) continue;
    epilogue.sink_outputs[i] = dot(row, transform.sink.data());
    const float max_abs =
        smooth_and_rotate(row, 0, transform.sink.data(), inverse_factors.data(), row.data());
    if (!std::isfinite(max_abs)) std::ranges::fill(row, 0.0F);
  }
  return weights;
}

std::size_t count_weights(const LayerWeights& layer) {
  std::size_t count = 0;
  visit_linears(skip_absent([&](LayerPart, const LinearWeights& linear) {
                  count += linear.matrix.values.size();
                }),
                layer);
  return count;
}

}  // namespace

class LayerPacker::Writer {
 public:
  Writer(LayerPacker& packer, const ActivationTransforms& transforms,
         hwy::AlignedVector<std::byte>& bytes)
      : precision_(packer.precision_),
        gemm_kernels_(packer.gemm_kernels_),
        transforms_(transforms),
        bytes_(bytes) {}

  void write(const NormWeights& norm) {
    append(norm.weight);
    append(norm.bias);
  }

  void write(const LinearWeights& linear) {
    const ActivationTransform identity_transform;
    const ActivationTransform& transform =
        precision_ == Precision::int8 ? transforms_.at(&linear) : identity_transform;
    std::vector<EpilogueParameters> epilogues(ceil_div(linear.matrix.row_count, tile_columns));
    const std::size_t tile_size =
        gemm_kernels_[0]->get_tile_size(round_up(linear.matrix.column_count, block_size));

    append(std::array{linear.matrix.row_count});
    std::byte* tiles = append_section(epilogues.size() * tile_size);
    parallel_for(static_cast<int>(gemm_kernels_.size()), static_cast<int>(epilogues.size()),
                 [&](int tile_index, int worker_index) {
                   const Matrix weights =
                       extract_tile(linear, transform, tile_index, epilogues[tile_index]);
                   gemm_kernels_[worker_index]->pack(weights, tiles + (tile_index * tile_size),
                                                     epilogues[tile_index]);
                 });
    append(epilogues);
    append(transform.sink);
    append(transform.sink_projection);
    append(transform.smoothing_factors);
  }

  template <class Part>
  void write(const std::optional<Part>& parameter) {
    append(std::array{parameter.has_value()});
    if (parameter) write(*parameter);
  }

 private:
  // The returned pointer is valid until the next call.
  std::byte* append_section(std::size_t size) {
    const std::size_t start = bytes_.size();
    bytes_.resize(start + get_section_size(size));
    std::memcpy(&bytes_[start], &size, sizeof size);
    return bytes_.data() + start + cache_line_size;
  }

  void append(const auto& array) {
    const auto bytes = std::as_bytes(std::span(array));
    std::ranges::copy(bytes, append_section(bytes.size()));
  }

  Precision precision_;
  const GemmKernels& gemm_kernels_;
  const ActivationTransforms& transforms_;
  hwy::AlignedVector<std::byte>& bytes_;
};

LayerPacker::LayerPacker(Precision precision, int thread_count)
    : precision_(precision), gemm_kernels_(make_gemm_kernels(precision, thread_count)) {}

std::string LayerPacker::describe_format(const ModelConfig& config) {
  std::string text =
      fmt::format("packing {} of precision {} for {} and {}", packing_version,
                  static_cast<int>(precision_), get_instruction_set().name, get_simd_target_name());
  for (const int input_count :
       {config.hidden_size, config.get_width(Site::attention), config.mlp_size}) {
    text += ", " + gemm_kernels_[0]->describe_layout(round_up(input_count, block_size));
  }
  return text;
}

SharedBytes LayerPacker::pack(const LayerWeights& weights, const ActivationTransforms& transforms) {
  auto bytes = std::make_shared<hwy::AlignedVector<std::byte>>();
  // Reserve to avoid a reallocation, which would hold two copies of a large layer. Untouched pages
  // use no memory.
  bytes->reserve(count_weights(weights) * get_weight_element_size(precision_) * 5 / 4);
  Writer writer(*this, transforms, *bytes);
  visit_parameters([&](LayerPart, const auto& member) { writer.write(member); }, weights);
  return {bytes, *bytes};
}

SharedBytes LayerPacker::pack(const LinearWeights& weights, const ActivationTransform& transform) {
  auto bytes = std::make_shared<hwy::AlignedVector<std::byte>>();
  Writer(*this, {{&weights, transform}}, *bytes).write(weights);
  return {bytes, *bytes};
}

Linear unpack_linear(std::span<const std::byte> bytes) {
  Linear linear;
  Reader(bytes).read(linear);
  return linear;
}

PreparedLayer unpack_layer(std::span<const std::byte> bytes) {
  PreparedLayer layer;
  Reader reader(bytes);
  visit_parameters([&](LayerPart, auto& member) { reader.read(member); }, layer);
  return layer;
}

PreparedLayer unpack_f32_fallback(std::span<const std::byte> bytes) {
  PreparedLayer layer = unpack_layer(bytes);
  visit_linears(skip_absent([](LayerPart, Linear& linear) { linear.is_f32_fallback = true; }),
                layer);
  return layer;
}

}  // namespace forevec::cpu
