// The labels of one file, and what they suggest is to be learned. Not thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

namespace gradserve::trainer {

inline constexpr size_t kMaxClasses = 16'384;
inline constexpr uint32_t kNoClass = UINT32_MAX;

enum class Task { kClassification, kRegression };

struct Label {
  uint32_t id;  // kNoClass once there are too many for classes.
  double value;
};

// The same for two spellings of a label: 1 and +1.0, or Spam and spam. Single letters keep their
// case.
std::string CanonicalLabel(const std::string& label);

class Labels {
 public:
  struct Seen {
    std::string text;
    std::optional<double> number;
    size_t line;
    size_t count = 0;
  };

  explicit Labels(std::string path) : path_(std::move(path)) {}

  absl::StatusOr<Label> Add(const std::string& text, size_t line);

  absl::StatusOr<Task> GuessTask() const;
  // In order, numbers by their value.
  absl::StatusOr<std::vector<std::string>> Classes() const;
  absl::Status CheckNumbers() const;
  absl::Status CheckFew() const;
  // Refuses a single row with a label of its own, among classes that are all common.
  absl::Status CheckNoStray() const;

  const std::string& path() const { return path_; }
  // By id.
  const std::vector<Seen>& seen() const { return seen_; }
  double mean() const { return mean_; }
  double deviation() const;

 private:
  std::string path_;
  absl::flat_hash_map<std::string, uint32_t> by_spelling_;
  absl::flat_hash_map<std::string, uint32_t> by_meaning_;
  std::vector<Seen> seen_;
  std::optional<Seen> first_word_;
  bool too_many_ = false;
  size_t rows_ = 0;
  double mean_ = 0;
  double squares_ = 0;  // About the mean.
};

}  // namespace gradserve::trainer
