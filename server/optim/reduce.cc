#include "server/optim/reduce.h"

#include "proto/wire/flush_denormals.h"
#include "server/optim/fuse.h"

namespace gradserve {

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
