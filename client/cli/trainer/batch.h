// Some examples as a matrix, with a column for each feature that they have. Not thread-safe.
#pragma once

#include <span>
#include <vector>

#include "client/cli/trainer/example_store.h"
#include "client/cpp/tensor.h"

namespace gradserve::trainer {

struct Penalty {
  float l1 = 0;
  float l2 = 0;
};

class Batch {
 public:
  // `scaling` must outlive it.
  Batch(const Scaling& scaling, size_t outputs);

  void Load(std::span<const Example> examples);

  size_t values() const { return ends_.empty() ? 0 : ends_.back() + centred_.size(); }
  // Of each column.
  std::span<const uint64_t> keys() const { return keys_; }
  std::span<const uint32_t> features() const { return std::span(features_).first(keys_.size()); }
  // For the caller to fill, with a row for each key.
  std::span<float> weights() { return weights_; }

  // A row of outputs for each example.
  Matrix Scores() const;
  // From the loss's derivative by each score. Each example carries a share of its features'
  // penalty, such that a pass applies the whole of it to frequent and rare features alike.
  void Gradient(const Matrix& errors, Penalty penalty, float factor,
                std::vector<float>& gradient) const;

 private:
  static constexpr uint32_t kAbsent = UINT32_MAX;

  // Calls `visit(row, entry)` for the entries that are not centred.
  void ForEachEntry(const auto& visit) const;

  const Scaling& scaling_;
  const size_t outputs_;
  std::vector<uint32_t> column_of_;  // By feature.
  std::vector<uint32_t> features_;
  std::vector<uint64_t> keys_;
  std::vector<ScaledFeature> scales_;
  Matrix centred_;              // The first columns.
  std::vector<Entry> entries_;  // The others. Here `feature` is the column.
  std::vector<size_t> ends_;
  std::vector<float> weights_;
};

}  // namespace gradserve::trainer
