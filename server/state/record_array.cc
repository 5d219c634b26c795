#include "server/state/record_array.h"

#include <algorithm>
#include <bit>

namespace gradserve {

// The first block doubles until it is whole, so that a small table is small.
size_t RecordArray::FloatsFor(size_t count) const {
  if (count == 0) return 0;
  if (count * width_ <= kBlockFloats / 2) return std::bit_ceil(count * width_);
  return (count + per_block_ - 1) / per_block_ * kBlockFloats;
}

size_t RecordArray::GrowthFor(size_t count) const {
  const size_t floats = FloatsFor(count);
  if (floats <= floats_) return 0;
  return (floats - (floats_ < kBlockFloats ? 0 : floats_)) * sizeof(float);
}

void RecordArray::Reserve(size_t count, Reservation& reservation) {
  const size_t floats = FloatsFor(count);
  if (floats > floats_ && floats_ < kBlockFloats) {
    Block first(std::min(floats, kBlockFloats), reservation);
    if (floats_ != 0) std::copy_n(starts_[0], floats_, first.data());
    floats_ = first.size();
    starts_ = {first.data()};
    blocks_ = {first};
  }
  for (; floats_ < floats; floats_ += kBlockFloats) {
    starts_.push_back(blocks_.emplace_back(kBlockFloats, reservation).data());
  }
}

void RecordArray::Shrink(size_t count) {
  for (; blocks_.size() > count / per_block_ + 2; floats_ -= kBlockFloats) {
    blocks_.pop_back();
    starts_.pop_back();
  }
}

}  // namespace gradserve
