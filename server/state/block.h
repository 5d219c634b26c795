// A counted reference to a block of floats. Threads may copy and drop references freely. A block
// is written only through a reference that is the only one.
#pragma once

#include <atomic>
#include <span>
#include <utility>

#include "server/state/memory_budget.h"

namespace gradserve {

inline constexpr size_t kBlockFloats = PageCache::kPageBytes / sizeof(float);

class Block {
 public:
  Block() = default;
  // `count` is at most kBlockFloats. The contents are arbitrary.
  Block(size_t count, Reservation& reservation);
  Block(const Block& other) : storage_(other.storage_) {
    if (storage_ != nullptr) storage_->references.fetch_add(1, std::memory_order_relaxed);
  }
  Block(Block&& other) noexcept : storage_(std::exchange(other.storage_, nullptr)) {}
  Block& operator=(Block other) noexcept {
    std::swap(storage_, other.storage_);
    return *this;
  }
  ~Block();

  bool empty() const { return storage_ == nullptr; }
  float* data() const { return storage_->data; }
  size_t size() const { return storage_->count; }

  // Unlike shared_ptr::use_count(), this orders our writes after the last reader's reads.
  bool writable() const {
    return storage_ != nullptr && storage_->references.load(std::memory_order_acquire) == 1;
  }

 private:
  struct Storage {
    std::atomic<int> references;
    float* data;
    size_t count;
    Reservation reservation;
  };

  Storage* storage_ = nullptr;
};

// Some floats of a block, which stay as they are while this holds them.
struct Segment {
  Block block;
  std::span<const float> values;
  bool rounded = false;  // A reply sends them as bfloat16.
};

}  // namespace gradserve
