// The rows of one push, with each key once. It points into the payload, which must outlive it.
// Not thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "server/state/payload.h"

namespace gradserve {

class SummedRows {
 public:
  SummedRows() = default;
  // The rows of `keys` start at `source`. They keep the order in which their keys first appear.
  SummedRows(std::span<const uint64_t> keys, size_t width, const Payload& payload, size_t source);
  SummedRows(SummedRows&&) = default;
  SummedRows& operator=(SummedRows&&) = default;

  size_t size() const { return keys_.size(); }
  size_t width() const { return width_; }
  std::span<const uint64_t> keys() const { return keys_; }
  const float* operator[](size_t index) const { return rows_[index]; }

  void SortByKey();
  // A key whose sum is past kMaxMagnitude.
  std::optional<uint64_t> FindOverflow() const;
  double SumOfSquares() const;

 private:
  size_t width_ = 0;
  std::vector<uint64_t> keys_;
  std::vector<const float*> rows_;
  std::vector<float> sums_;  // Of the rows that repeat, or that straddle two blocks.
};

}  // namespace gradserve
