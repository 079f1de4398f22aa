#include "backends/cpu/dense.h"

#include <oneapi/dnnl/dnnl.hpp>

#include "backends/cpu/workers.h"

namespace forevec::cpu {

void accumulate_matmul(float scale, MatrixView a, MatrixView b, float* sum) {
  const auto get_transpose_flag = [](MatrixView matrix) {
    return matrix.is_column_major ? 'T' : 'N';
  };
  const auto get_leading_dimension = [](MatrixView matrix) {
    return matrix.is_column_major ? matrix.row_count : matrix.column_count;
  };
  // Run inside `parallel_for`, so that oneDNN starts no threads.
  parallel_for(1, 1, [&](int, int) {
    dnnl::error::wrap_c_api(
        dnnl_sgemm(get_transpose_flag(a), get_transpose_flag(b), a.row_count, b.column_count,
                   a.column_count, scale, a.values, get_leading_dimension(a), b.values,
                   get_leading_dimension(b), 1, sum, b.column_count),
        "oneDNN sgemm failed");
  });
}

}  // namespace forevec::cpu
