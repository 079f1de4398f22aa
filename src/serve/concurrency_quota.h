#pragma once

#include <cstddef>
#include <semaphore>

namespace forevec::serve {

// A semaphore that limits the concurrent requests in one stage, such as tokenization.
class ConcurrencyQuota {
 public:
  explicit ConcurrencyQuota(std::ptrdiff_t permit_count)
      : permits_(permit_count), large_permits_(permit_count / 2) {}

  class Permit {
   public:
    explicit Permit(ConcurrencyQuota& quota) : quota_(quota) {}
    Permit(const Permit&) = delete;
    Permit& operator=(const Permit&) = delete;
    ~Permit() { release(); }

    // Large requests get only half of the permits, so small ones never wait for them.
    void set_large(bool is_large) { is_large_ = is_large; }

    [[nodiscard]] bool is_held() const { return is_held_; }

    // Blocks until a permit is free.
    void acquire() {
      if (is_large_) quota_.large_permits_.acquire();
      quota_.permits_.acquire();
      is_held_ = true;
    }

    void release() {
      if (!is_held_) return;
      quota_.permits_.release();
      if (is_large_) quota_.large_permits_.release();
      is_held_ = false;
    }

   private:
    ConcurrencyQuota& quota_;
    bool is_large_ = false;
    bool is_held_ = false;
  };

 private:
  std::counting_semaphore<> permits_;
  std::counting_semaphore<> large_permits_;
};

}  // namespace forevec::serve
