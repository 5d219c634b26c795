#include "server/optim/reduce.h"

#include "proto/wire/flush_denormals.h"
#include "server/optim/fuse.h"

namespace gradserve {

void Accumulate(std::span<const float> values, float weight, bool add, float* sum) {
  AccumulateRows(std::array{RowTerm{values.data(), 0, add}}, values.size(), weight, sum);
}

void AccumulateRows(std::span<const RowTerm> terms, size_t width, float weight, float* sum) {
  const FlushDenormals flush;
  Vectorized(BestIsa(), [=] {
    const float factor = weight;
    for (const auto [values, row, add] : terms) {
      float* to = sum + row * width;
      if (add) {
        for (size_t i = 0; i < width; ++i) to[i] += factor * values[i];
      } else {
        for (size_t i = 0; i < width; ++i) to[i] = factor * values[i];
      }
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
