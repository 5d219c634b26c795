// The values of one request, staged whole before anything is applied. Not thread-safe.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "server/state/range.h"

namespace gradserve {

class Payload {
 public:
  Payload() = default;
  // `reservation` covers `count` floats.
  Payload(size_t count, Reservation reservation)
      : count_(count), reservation_(std::move(reservation)) {}

  // Takes the next bytes, which may split a float, and checks them while they are in cache. They
  // must fit in what is missing.
  void Append(std::span<const std::byte> bytes);

  size_t count() const { return count_; }
  size_t bytes() const { return count_ * sizeof(float); }
  size_t received_bytes() const { return received_bytes_; }
  // Whether no value so far is NaN or past kMaxMagnitude.
  bool within_bound() const { return within_bound_; }

  // `part` lies within one block.
  std::span<const float> View(Range part) const {
    return {blocks_[part.block()].data() + part.offset_in_block(), part.count};
  }
  void CopyTo(Range range, float* destination) const;

  // For a buffer that is filled in place: allocates it all, with arbitrary contents.
  static Payload Scratch(size_t count, Reservation reservation);
  std::span<float> Mutable(Range part) {
    return {blocks_[part.block()].data() + part.offset_in_block(), part.count};
  }
  void CopyFrom(const float* source, Range range);
  // Appends `range` without copying.
  void Share(Range range, bool rounded, std::vector<Segment>& segments) const;
  // Of a scratch buffer, up to the count that it was made with.
  void Resize(size_t count) { count_ = count; }

  // The position of the first value of `range` that is NaN or outside [min, max].
  std::optional<size_t> FindOutside(Range range, float min, float max) const;

  // For a unary call, how many values each tensor listed.
  std::optional<std::vector<size_t>> listed_counts;

 private:
  size_t count_ = 0;
  size_t received_bytes_ = 0;
  bool within_bound_ = true;
  Reservation reservation_;
  std::vector<Block> blocks_;
};

}  // namespace gradserve
