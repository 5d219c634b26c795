#include "server/optim/magnitude.h"

#include <algorithm>

#include "server/optim/isa.h"

namespace gradserve {

bool WithinBound(std::span<const float> values) {
  return Vectorized(BestIsa(), [values] {
    int32_t largest = 0;
    for (const float value : values) largest = std::max(largest, MagnitudeBits(value));
    return largest <= MagnitudeBits(kMaxMagnitude);
  });
}

}  // namespace gradserve
