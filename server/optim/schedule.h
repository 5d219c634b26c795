// Scalars that depend on the step. They are the same on every processor.
#pragma once

#include <cstdint>

#include "gradserve/v1/session.pb.h"

namespace gradserve {

// The last bit of std::pow depends on the processor.
inline double Power(double base, uint64_t exponent) {
  double power = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if ((exponent & 1) != 0) power *= base;
  }
  return power;
}

// What multiplies the learning rate of the step that follows `steps` others.
double RateFactor(const v1::Schedule& schedule, uint64_t steps);

}  // namespace gradserve
