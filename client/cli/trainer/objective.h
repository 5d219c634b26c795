// From scores to predictions and losses: squared error, or the log loss of a softmax.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/cli/trainer/example_store.h"
#include "client/cpp/tensor.h"

namespace gradserve::trainer {

struct Tally {
  void Add(const Tally& other);
  // Log loss, or mean squared error in the labels' units.
  double mean_loss() const { return loss / static_cast<double>(rows - unknown); }
  double accuracy() const { return static_cast<double>(correct) / static_cast<double>(rows); }

  size_t rows = 0;
  size_t correct = 0;
  size_t unknown = 0;  // Rows of a class that the model lacks. They are wrong, and have no loss.
  double loss = 0;
};

struct Prediction {
  size_t index;  // Of the class.
  double value;  // Its probability, or what regression predicts.
};

// Thread-safe. `spec` must outlive it.
class Objective {
 public:
  explicit Objective(const ModelSpec& spec);

  // kNoClass if the model has no such class.
  uint32_t ClassOf(const std::string& label) const;
  // That of each label's id.
  std::vector<uint32_t> ClassesOf(const Labels& labels) const;
  bool Knows(const std::string& label) const;

  Prediction Predict(const Matrix& scores, size_t row) const;
  // Turns `scores` into the loss's derivatives.
  Tally Compare(std::span<const Example> examples, std::span<const uint32_t> classes,
                Matrix& scores) const;

 private:
  const ModelSpec& spec_;
  absl::flat_hash_map<std::string, uint32_t> classes_;
};

}  // namespace gradserve::trainer
