// Records of one width, in blocks, so that growing never moves more than the first block's worth.
// A copy shares the blocks. Not thread-safe.
#pragma once

#include <cstdint>
#include <vector>

#include "server/state/block.h"

namespace gradserve {

class RecordArray {
 public:
  // `width` is in floats, and at most half a block.
  explicit RecordArray(size_t width)
      : width_(width), per_block_(kBlockFloats / width), reciprocal_(UINT64_MAX / per_block_ + 1) {}

  float* operator[](uint32_t index) const {
    const auto block = static_cast<uint64_t>(__uint128_t{reciprocal_} * index >> 64);
    return starts_[block] + (index - block * per_block_) * width_;
  }
  size_t width() const { return width_; }
  size_t bytes() const { return floats_ * sizeof(float); }

  // How much Reserve would allocate.
  size_t GrowthFor(size_t count) const;
  // New records are arbitrary.
  void Reserve(size_t count, Reservation& reservation);
  // Frees what lies more than a block past `count`.
  void Shrink(size_t count);

 private:
  size_t FloatsFor(size_t count) const;

  size_t width_;
  uint32_t per_block_;
  uint64_t reciprocal_;  // Divides any 32-bit index exactly, and faster.
  size_t floats_ = 0;
  std::vector<Block> blocks_;
  std::vector<float*> starts_;  // Saves a cache miss on each access.
};

}  // namespace gradserve
