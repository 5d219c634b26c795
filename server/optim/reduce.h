// The passes that combine and measure gradients. Each gives the same bits on every instruction set.
#pragma once

#include <span>

#include "server/optim/isa.h"

namespace gradserve {

double SumOfSquares(std::span<const float> values, Isa isa = BestIsa());

// sum ← weight·values, or with `add`, sum ← sum + weight·values
void Accumulate(std::span<const float> values, float weight, bool add, float* sum);

// mean ← sum / weight, within kMaxMagnitude. `mean` may overlap `sum` from below.
void Divide(std::span<const float> sum, float weight, float* mean);

}  // namespace gradserve
