// Examples as a file gives them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace gradserve::trainer {

// The feature that is 1 in every example.
inline constexpr uint64_t kBiasKey = UINT64_MAX;
// So that a value, and the difference of two, fits a float.
inline constexpr double kMaxValue = 1e30;

struct Feature {
  uint64_t key;
  double value;
};

struct Examples {
  struct Row {
    size_t line;
    std::string label;  // Empty if it has none.
    size_t end;         // Of its features, which start at the end of the row before.
  };

  // Sums the features from `start` on that have the same key.
  void MergeRepeats(size_t start);

  std::vector<Row> rows;
  std::vector<Feature> features;
};

// "path:line: cause"
absl::Status LineError(const std::string& path, size_t line, std::string_view cause);

// Reads a number from the start of [begin, end), and returns its end. Null if there is none, or if
// it is past kMaxValue.
const char* ParseNumber(const char* begin, const char* end, double& value);
std::optional<double> AsNumber(std::string_view text);

}  // namespace gradserve::trainer
