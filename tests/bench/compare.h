// Times several things in turn, so that a noisy machine slows them alike.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <iostream>
#include <string>
#include <vector>

namespace gradserve {

inline double Median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

inline double SecondsOf(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

struct Timing {
  double seconds;  // The median of the rounds' medians.
  double ratio;    // The median of the rounds' ratios to the first contender.
};

// In each round, each contender warms up once and then runs for `slice` seconds, thrice at least.
inline std::vector<Timing> Compare(const std::vector<std::function<void()>>& contenders, int rounds,
                                   double slice) {
  std::vector<std::vector<double>> seconds(contenders.size());
  std::vector<std::vector<double>> ratios(contenders.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      contenders[i]();
      std::vector<double> samples;
      for (double spent = 0; spent < slice || samples.size() < 3; spent += samples.back()) {
        samples.push_back(SecondsOf(contenders[i]));
      }
      seconds[i].push_back(Median(samples));
      ratios[i].push_back(seconds[i].back() / seconds[0].back());
    }
  }
  std::vector<Timing> timings;
  timings.reserve(contenders.size());
  for (size_t i = 0; i < contenders.size(); ++i) {
    timings.push_back({Median(seconds[i]), Median(ratios[i])});
  }
  return timings;
}

// For timing.py: for each number of seconds on stdin, prints the median `step` over that long.
inline void ServeTimer(const std::function<void()>& step) {
  for (double slice = 0; std::cin >> slice;)
    std::cout << Compare({step}, 1, slice)[0].seconds << std::endl;
}

}  // namespace gradserve
