// Runs a rule on scattered rows, by gathering them into spans that stay in the nearest cache. So a
// rule is written once, and narrow rows fill whole vectors. Not thread-safe.
#pragma once

#include <vector>

#include "server/optim/rule.h"

namespace gradserve {

// A row is its `dim` parameters, and then each accumulator in the order of the slots.
size_t AccumulatorWidth(const std::optional<Accumulator>& accumulator, size_t dim);
size_t RowWidth(const Rule& rule, size_t dim);

class RowBatch {
 public:
  // Of `scalars`, only the gradient's scale and the rate's factor are used.
  RowBatch(const Rule& rule, size_t dim, const Operands& scalars);

  // The row is updated by Finish at the latest, and must not be added twice.
  void Add(float* row, const float* gradient, uint64_t step) {
    if (size_ == pending_.size() || (counts_steps_ && step != operands_.step)) Flush();
    operands_.step = step;
    pending_[size_++] = {row, gradient};
  }
  // False if a parameter saturated.
  bool Finish() {
    Flush();
    return in_range_;
  }

 private:
  struct Pending {
    float* row;
    const float* gradient;
  };

  void Flush();

  const Rule& rule_;
  const bool counts_steps_;
  Operands operands_;
  std::array<size_t, 1 + kSlots> widths_{};  // Of the parameters, and of each slot.
  std::vector<Pending> pending_;
  size_t size_ = 0;
  std::vector<float> gathered_;
  bool in_range_ = true;
};

}  // namespace gradserve
