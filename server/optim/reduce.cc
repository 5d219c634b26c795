#include "server/optim/reduce.h"

#include <array>
#include <numeric>

#include "server/optim/flush_denormals.h"
#include "server/optim/fuse.h"

namespace gradserve {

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

void Accumulate(std::span<const float> values, float weight, bool add, float* sum) {
  const FlushDenormals flush;
  Vectorized(BestIsa(), [=] {
    const float factor = weight;
    if (add) {
      for (size_t i = 0; i < values.size(); ++i) sum[i] += factor * values[i];
    } else {
      for (size_t i = 0; i < values.size(); ++i) sum[i] = factor * values[i];
    }
  });
}

void Divide(std::span<const float> sum, float weight, float* mean) {
  const FlushDenormals flush;
  Vectorized(BestIsa(), [=] {
    const float divisor = weight;
    for (size_t i = 0; i < sum.size(); ++i) mean[i] = Saturate(sum[i] / divisor);
  });
}

}  // namespace gradserve
