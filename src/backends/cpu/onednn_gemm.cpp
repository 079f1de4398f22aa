#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <utility>

#include "backends/cpu/gemm_kernel.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/workers.h"

namespace forevec::cpu {
namespace {

using DataType = dnnl::memory::data_type;
using FormatTag = dnnl::memory::format_tag;

struct GemmTypes {
  DataType input, weights, accumulators;
};

GemmTypes get_gemm_types(Precision precision) {
  if (precision == Precision::int8) return {DataType::u8, DataType::s8, DataType::s32};
  const auto get_float_type = [](std::size_t size) {
    return size == sizeof(float) ? DataType::f32 : DataType::bf16;
  };
  return {get_float_type(get_input_element_size(precision)),
          get_float_type(get_weight_element_size(precision)), DataType::f32};
}

// Uses one scale per output, because per-group scales make oneDNN fall back to its reference
// kernel.
void quantize_to_int8(const Matrix& weights, std::uint8_t* quantized,
                      EpilogueParameters& epilogue) {
  for (int output = 0; output < weights.row_count; ++output, quantized += weights.column_count) {
    const auto [min_value, max_value] = std::ranges::minmax(weights.row(output));
    epilogue.weight_scales[output] = compute_int8_scale(std::max(max_value, -min_value), 0);
    quantize(weights.row(output), 1 / epilogue.weight_scales[output], quantized);
    std::int32_t sum = 0;
    for (std::uint8_t& value : std::span(quantized, weights.column_count)) {
      sum += value - 128;
      value -= 128;
    }
    epilogue.zero_point_offsets[output] = 128 * sum;
  }
}

// oneDNN takes non-const pointers, but writes only to its destination.
void* cast_away_const(const std::byte* bytes) { return const_cast<std::byte*>(bytes); }

// A matmul of one shape. Its memory objects are created once, since that takes longer than
// computing a small tile.
struct MatmulPrimitive {
  explicit MatmulPrimitive(const dnnl::matmul::primitive_desc& descriptor)
      : primitive(descriptor),
        input(descriptor.src_desc(), descriptor.get_engine(), nullptr),
        weights(descriptor.weights_desc(), descriptor.get_engine(), nullptr),
        accumulators(descriptor.dst_desc(), descriptor.get_engine(), nullptr),
        scratchpad(descriptor.scratchpad_desc(), descriptor.get_engine(), nullptr),
        scratchpad_size(descriptor.scratchpad_desc().get_size()) {}

  dnnl::matmul primitive;
  dnnl::memory input, weights, accumulators, scratchpad;
  std::size_t scratchpad_size;
};

class OneDnnGemm final : public GemmKernel {
 public:
  explicit OneDnnGemm(Precision precision) : types_(get_gemm_types(precision)) {}

  std::size_t get_tile_size(int input_count) override {
    return get_packed_descriptor(input_count).get_size();
  }

  [[nodiscard]] std::size_t get_row_size(int input_count) const override {
    return input_count * dnnl::memory::data_type_size(types_.input);
  }

  std::string describe_layout(int input_count) override {
    const dnnl::memory::desc& tile = get_packed_descriptor(input_count);
    const dnnl::version_t& version = *dnnl::version();
    return fmt::format("oneDNN {}.{}.{} {} {} {} {}", version.major, version.minor, version.patch,
                       tile.get_size(), tile.get_strides(), tile.get_inner_blks(),
                       tile.get_inner_idxs());
  }

  std::string get_kernel_name(int row_count, int input_count) override {
    return make_primitive_descriptor(row_count, get_packed_descriptor(input_count)).impl_info_str();
  }

  void pack(const Matrix& weights, std::byte* tile, EpilogueParameters& epilogue) override {
    const std::size_t size = dnnl::memory::data_type_size(types_.weights);
    const BufferPool::Buffer unpacked_buffer = buffers_.acquire(weights.values.size() * size);
    if (types_.weights == DataType::s8) {
      quantize_to_int8(weights, reinterpret_cast<std::uint8_t*>(unpacked_buffer.get()), epilogue);
    } else {
      store_floats(weights.values, size, unpacked_buffer.get());
    }
    dnnl::memory source(make_weight_descriptor(weights.column_count, FormatTag::ba), engine_,
                        unpacked_buffer.get());
    dnnl::memory target(get_packed_descriptor(weights.column_count), engine_, tile);
    dnnl::reorder(source, target).execute(stream_, source, target);
  }

  void multiply(int row_count, int input_count, const std::byte* input, const std::byte* tile,
                float* accumulators) override {
    const MatmulPrimitive& matmul = get_matmul(
        row_count <= 4 * row_multiple ? row_count : round_up(row_count, row_multiple), input_count);
    const BufferPool::Buffer scratchpad = buffers_.acquire(matmul.scratchpad_size);
    matmul.input.set_data_handle(cast_away_const(input));
    matmul.weights.set_data_handle(cast_away_const(tile));
    matmul.accumulators.set_data_handle(accumulators);
    matmul.scratchpad.set_data_handle(scratchpad.get());
    const std::array<dnnl_exec_arg_t, 4> arguments{
        {{DNNL_ARG_SRC, matmul.input.get()},
         {DNNL_ARG_WEIGHTS, matmul.weights.get()},
         {DNNL_ARG_DST, matmul.accumulators.get()},
         {DNNL_ARG_SCRATCHPAD, matmul.scratchpad.get()}}};
    dnnl::error::wrap_c_api(dnnl_primitive_execute(matmul.primitive.get(), stream_.get(),
                                                   arguments.size(), arguments.data()),
                            "oneDNN matmul failed");
  }

 private:
  [[nodiscard]] dnnl::memory::desc make_weight_descriptor(int input_count, FormatTag order) const {
    return {{input_count, tile_columns}, types_.weights, order};
  }

  [[nodiscard]] dnnl::matmul::primitive_desc make_primitive_descriptor(
      int row_count, const dnnl::memory::desc& tile) const {
    const dnnl::memory::desc input({row_count, tile.get_dims()[0]}, types_.input, FormatTag::ab);
    const dnnl::memory::desc accumulators({row_count, tile_columns}, types_.accumulators,
                                          FormatTag::ab);
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    return {engine_, input, tile, accumulators, attributes};
  }

  // oneDNN's preferred layout for a full tile is used for every row count.
  const dnnl::memory::desc& get_packed_descriptor(int input_count) {
    if (!layouts_.contains(input_count)) {
      // Run inside `parallel_for`, since the layout may depend on oneDNN's thread count.
      parallel_for(1, 1, [&](int, int) {
        layouts_.emplace(input_count,
                         make_primitive_descriptor(
                             tile_rows, make_weight_descriptor(input_count, FormatTag::any))
                             .weights_desc());
      });
    }
    return layouts_.at(input_count);
  }

  const MatmulPrimitive& get_matmul(int row_count, int input_count) {
    const auto entry = matmuls_.find({row_count, input_count});
    if (entry != matmuls_.end()) return entry->second;
    return matmuls_
        .try_emplace({row_count, input_count},
                     make_primitive_descriptor(row_count, get_packed_descriptor(input_count)))
        .first->second;
  }

  GemmTypes types_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<int, dnnl::memory::desc> layouts_;
  std::map<std::pair<int, int>, MatmulPrimitive> matmuls_;
  BufferPool buffers_;
};

}  // namespace

std::unique_ptr<GemmKernel> make_onednn_gemm(Precision precision) {
  return std::make_unique<OneDnnGemm>(precision);
}

}  // namespace forevec::cpu
