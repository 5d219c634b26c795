// The passes that combine gradients. Each gives the same bits on every instruction set.
#pragma once

#include <span>

namespace gradserve {

// sum ← weight·values, or with `add`, sum ← sum + weight·values
void Accumulate(std::span<const float> values, float weight, bool add, float* sum);

// mean ← sum / weight, within kMaxMagnitude. `mean` may overlap `sum` from below.
void Divide(std::span<const float> sum, float weight, float* mean);

}  // namespace gradserve
