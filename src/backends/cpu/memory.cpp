#include "backends/cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "backends/cpu/kernels.h"

namespace forevec::cpu {

AlignedBytes allocate_aligned(std::size_t size) {
  AlignedBytes bytes(
      static_cast<std::byte*>(operator new[](size, std::align_val_t{cache_line_size})));
#ifdef MADV_HUGEPAGE
  // With small pages, each row of a tile needs a separate TLB entry.
  constexpr std::size_t huge_page_size = 2 << 20;
  void* start = bytes.get();
  if (std::align(huge_page_size, huge_page_size, start, size) != nullptr) {
    madvise(start, size / huge_page_size * huge_page_size, MADV_HUGEPAGE);
  }
#endif
  return bytes;
}

BufferPool::Buffer BufferPool::acquire(std::size_t size) {
  if (const auto best_fit = free_buffers_.lower_bound(size); best_fit != free_buffers_.end()) {
    auto node = free_buffers_.extract(best_fit);
    return {node.mapped().release(), {this, node.key()}};
  }
  // Free a buffer that is too small, so that the pool never exceeds the peak number of buffers in
  // use.
  if (!free_buffers_.empty()) free_buffers_.erase(std::prev(free_buffers_.end()));
  return {allocate_aligned(size).release(), {this, size}};
}

Activations::Activations(BufferPool& pool, int row_count, int width)
    : row_count_(row_count),
      width_(width),
      stride_(round_up(width, tile_columns) + (cache_line_size / sizeof(float))),
      buffer_(pool.acquire(row_count * stride_ * sizeof(float))) {}

Matrix Activations::to_matrix() const {
  Matrix matrix = Matrix::zeros(row_count_, width_);
  for (int row = 0; row < row_count_; ++row)
    std::ranges::copy((*this)[row], matrix.row(row).begin());
  return matrix;
}

}  // namespace forevec::cpu
