#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>

namespace forevec::serve {

// A thread-safe counter with an upper limit, consumed through reservations.
class Quota {
 public:
  // The first `exempt_amount` of each reservation is not charged against `limit`.
  explicit Quota(std::size_t limit, std::size_t exempt_amount = 0)
      : limit_(limit), exempt_amount_(exempt_amount) {}

  // Releases its amount on destruction.
  class Reservation {
   public:
    explicit Reservation(Quota& quota) : quota_(quota) {}
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation() { quota_.used_amount_ -= get_charged_amount(amount_); }

    [[nodiscard]] std::size_t amount() const { return amount_; }

    // Grows the reservation by `amount`. Returns false if that would exceed the limit.
    [[nodiscard]] bool try_add(std::size_t amount) {
      const std::size_t increase =
          get_charged_amount(amount_ + amount) - get_charged_amount(amount_);
      std::size_t used_amount = quota_.used_amount_;
      do {
        if (used_amount + increase > quota_.limit_) return false;
      } while (!quota_.used_amount_.compare_exchange_weak(used_amount, used_amount + increase));
      amount_ += amount;
      return true;
    }

   private:
    [[nodiscard]] std::size_t get_charged_amount(std::size_t amount) const {
      return amount - std::min(amount, quota_.exempt_amount_);
    }

    Quota& quota_;
    std::size_t amount_ = 0;
  };

 private:
  const std::size_t limit_;
  const std::size_t exempt_amount_;
  std::atomic<std::size_t> used_amount_ = 0;
};

}  // namespace forevec::serve
