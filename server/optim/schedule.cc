#include "server/optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace gradserve {

double RateFactor(const v1::Schedule& schedule, uint64_t steps) {
  const auto t = static_cast<double>(steps);
  const double warmup = schedule.warmup_steps();
  double factor = 1 / (1 + schedule.inverse_time() * t);
  if (t < warmup) factor *= (t + 1) / warmup;
  if (schedule.decay_every() != 0) {
    factor *= Power(schedule.decay_factor(), steps / schedule.decay_every());
  }
  if (schedule.cosine_steps() != 0 && t > warmup) {
    // glibc picks its double cosine by processor, but has one for long double.
    const long double progress = std::min(1.0, (t - warmup) / (schedule.cosine_steps() - warmup));
    const auto left = static_cast<double>((1 + std::cos(std::numbers::pi * progress)) / 2);
    factor *= schedule.cosine_floor() + (1 - schedule.cosine_floor()) * left;
  }
  return factor;
}

}  // namespace gradserve
