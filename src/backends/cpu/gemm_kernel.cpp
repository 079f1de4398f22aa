#include "backends/cpu/gemm_kernel.h"

#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>

#include <string_view>

namespace forevec::cpu {
namespace {

InstructionSet detect_instruction_set() {
  const dnnl_cpu_isa_t isa = dnnl_get_effective_cpu_isa();
  const auto supports = [isa](dnnl_cpu_isa_t feature) { return (isa & feature) == feature; };
  return {.name = std::string(dnnl_cpu_isa2str(isa)).substr(std::string_view("cpu_isa_").size()),
          .has_avx2 = supports(dnnl_cpu_isa_avx2),
          .has_vnni = supports(dnnl_cpu_isa_avx2_vnni) || supports(dnnl_cpu_isa_avx512_core_vnni),
          .has_bf16 = supports(dnnl_cpu_isa_avx512_core_bf16)};
}

}  // namespace

const InstructionSet& get_instruction_set() {
  static const InstructionSet instruction_set = detect_instruction_set();
  return instruction_set;
}

std::size_t get_weight_element_size(Precision precision) {
  if (precision == Precision::int8) return 1;
  return precision == Precision::bf16 ? 2 : 4;
}

std::size_t get_input_element_size(Precision precision) {
  return precision == Precision::bf16 && !get_instruction_set().has_bf16
             ? 4
             : get_weight_element_size(precision);
}

GemmKernels make_gemm_kernels(Precision precision, int thread_count) {
  const bool uses_int16_sums = precision == Precision::int8 && !get_instruction_set().has_vnni;
  GemmKernels gemm_kernels(thread_count);
  for (auto& gemm_kernel : gemm_kernels) {
    gemm_kernel = uses_int16_sums ? make_int16_accumulate_gemm() : make_onednn_gemm(precision);
  }
  return gemm_kernels;
}

}  // namespace forevec::cpu
