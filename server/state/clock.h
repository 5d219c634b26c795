// The server's time, which never goes back.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

namespace gradserve {

using Clock = std::chrono::steady_clock;

inline Clock::duration FromSeconds(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

inline std::optional<Clock::time_point> Earliest(std::optional<Clock::time_point> a,
                                                 std::optional<Clock::time_point> b) {
  if (!a || !b) return a ? a : b;
  return std::min(a, b);
}

}  // namespace gradserve
