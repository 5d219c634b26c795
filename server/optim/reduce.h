// The passes that combine gradients. Each gives the same bits on every instruction set.
#pragma once

#include <span>

namespace gradserve {

// sum ← weight·values, or with `add`, sum ← sum + weight·values
void Accumulate(std::span<const float> values, float weight, bool add, float* sum);

struct RowTerm {
  const float* values;
  size_t row;  // Of the sum.
  bool add;
};
// The same for scattered rows of `width` floats.
void AccumulateRows(std::span<const RowTerm> terms, size_t width, float weight, float* sum);

// mean ← sum / weight, within kMaxMagnitude. `mean` may overlap `sum` from below.
void Divide(std::span<const float> sum, float weight, float* mean);

}  // namespace gradserve
