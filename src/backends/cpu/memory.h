#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <new>
#include <span>

#include "base/matrix.h"

namespace forevec::cpu {

constexpr std::size_t cache_line_size = 64;

template <class T>
constexpr T ceil_div(T size, T divisor) {
  return (size + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T size, T multiple) {
  return ceil_div(size, multiple) * multiple;
}

struct AlignedDeleter {
  void operator()(std::byte* bytes) const {
    operator delete[](bytes, std::align_val_t{cache_line_size});
  }
};
using AlignedBytes = std::unique_ptr<std::byte[], AlignedDeleter>;

// The memory is uninitialized.
AlignedBytes allocate_aligned(std::size_t size);

// Reuses released buffers, so that a batch causes no new page faults.
class BufferPool {
 public:
  struct ReturnToPool {
    BufferPool* pool;
    std::size_t size;
    void operator()(std::byte* bytes) const {
      pool->free_buffers_.emplace(size, AlignedBytes(bytes));
    }
  };
  using Buffer = std::unique_ptr<std::byte[], ReturnToPool>;

  // The buffer is uninitialized and must not outlive the pool.
  Buffer acquire(std::size_t size);

 private:
  std::multimap<std::size_t, AlignedBytes> free_buffers_;
};

// A float matrix with one row per token. The stride is the width rounded up to `tile_columns`, plus
// one cache line, so that a width such as 2,048 does not map all rows to the same cache set.
class Activations {
 public:
  Activations() = default;
  Activations(BufferPool& pool, int row_count, int width);

  [[nodiscard]] int row_count() const { return row_count_; }
  [[nodiscard]] int width() const { return width_; }
  [[nodiscard]] std::size_t stride() const { return stride_; }

  [[nodiscard]] std::span<float> operator[](int row) { return get_row(row); }
  [[nodiscard]] std::span<const float> operator[](int row) const { return get_row(row); }

  [[nodiscard]] Matrix to_matrix() const;

 private:
  [[nodiscard]] std::span<float> get_row(int row) const {
    return {reinterpret_cast<float*>(buffer_.get()) + (row * stride_),
            static_cast<std::size_t>(width_)};
  }

  int row_count_ = 0;
  int width_ = 0;
  std::size_t stride_ = 0;
  BufferPool::Buffer buffer_;
};

}  // namespace forevec::cpu
