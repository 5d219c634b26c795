#include "proto/wire/magnitude.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "proto/wire/flush_denormals.h"

namespace gradserve {

bool WithinBound(std::span<const float> values) {
  return Vectorized(BestIsa(), [values] {
    int32_t largest = 0;
    for (const float value : values) largest = std::max(largest, MagnitudeBits(value));
    return largest <= MagnitudeBits(kMaxMagnitude);
  });
}

double SumOfSquares(std::span<const float> values, Isa isa) {
  const FlushDenormals flush;
  return Vectorized(isa, [values] {
    // Fixed lanes, so that the order of the additions does not depend on the vector's width.
    constexpr size_t kLanes = 32;
    std::array<double, kLanes> lanes{};
    const size_t whole = values.size() / kLanes * kLanes;
    for (size_t start = 0; start < whole; start += kLanes) {
      for (size_t lane = 0; lane < kLanes; ++lane) {
        const double value = values[start + lane];
        lanes[lane] += value * value;
      }
    }
    for (const double value : values.subspan(whole)) lanes[0] += value * value;
    return std::accumulate(lanes.begin(), lanes.end(), 0.0);
  });
}

}  // namespace gradserve
