// The bound that keeps every stored number finite, and the passes that measure values.
#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "proto/wire/isa.h"

namespace gradserve {

// No gradient or parameter exceeds this. A sum of squares then stops growing, by rounding, at
// about 2^125, short of overflow.
inline constexpr float kMaxMagnitude = 0x1p50F;

// Orders floats by magnitude, with infinity and then NaN above all others.
constexpr int32_t MagnitudeBits(float value) { return std::bit_cast<int32_t>(value) & INT32_MAX; }

// Whether no value is NaN or past kMaxMagnitude.
bool WithinBound(std::span<const float> values);

// The same bits on every instruction set.
double SumOfSquares(std::span<const float> values, Isa isa = BestIsa());

}  // namespace gradserve
