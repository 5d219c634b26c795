// Times several things in turn, so that a noisy machine slows them alike.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace gradserve {

inline double Median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

struct Timing {
  double seconds;  // The median of the rounds' medians.
  double ratio;    // The median of the rounds' ratios to the first contender.
};

// In each round, each contender warms up once and then runs for `slice` seconds, thrice at least.
inline std::vector<Timing> Compare(const std::vector<std::function<void()>>& contenders, int rounds,
                                   double slice) {
  using Clock = std::chrono::steady_clock;
  std::vector<std::vector<double>> seconds(contenders.size());
  std::vector<std::vector<double>> ratios(contenders.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      contenders[i]();
      std::vector<double> samples;
      for (double spent = 0; spent < slice || samples.size() < 3; spent += samples.back()) {
        const Clock::time_point start = Clock::now();
        contenders[i]();
        samples.push_back(std::chrono::duration<double>(Clock::now() - start).count());
      }
      seconds[i].push_back(Median(samples));
      ratios[i].push_back(seconds[i].back() / seconds[0].back());
    }
  }
  std::vector<Timing> timings;
  for (size_t i = 0; i < contenders.size(); ++i) {
    timings.push_back({Median(seconds[i]), Median(ratios[i])});
  }
  return timings;
}

}  // namespace gradserve
