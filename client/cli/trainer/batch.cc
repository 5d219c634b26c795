#include "client/cli/trainer/batch.h"

#include <algorithm>

namespace gradserve::trainer {
namespace {

// Keeps scores finite, whatever a file holds beyond what was trained on.
constexpr float kLargestInput = 1e6;

}  // namespace

Batch::Batch(const Scaling& scaling, size_t outputs)
    : scaling_(scaling), outputs_(outputs), column_of_(scaling.features.size(), kAbsent) {
  for (const Entry& centred : scaling.centred) {
    column_of_[centred.feature] = features_.size();
    features_.push_back(centred.feature);
  }
}

void Batch::Load(std::span<const Example> examples) {
  const size_t dense = scaling_.centred.size();
  size_t total = 0;
  for (const Example& example : examples) total += example.entries().size();
  entries_.resize(std::max(entries_.size(), total));
  features_.resize(std::max(features_.size(), dense + total + 1));
  Entry* copied = entries_.data();
  for (size_t row = 0; row < examples.size(); ++row) {
    if (row + 8 < examples.size()) examples[row + 8].Prefetch();
    copied = std::ranges::copy(examples[row].entries(), copied).out;
  }

  auto columns = static_cast<uint32_t>(dense);
  for (Entry& entry : std::span(entries_).first(total)) {
    // With no branch, since whether a feature is new is a toss-up.
    const uint32_t column = column_of_[entry.feature] =
        std::min(column_of_[entry.feature], columns);
    features_[columns] = std::exchange(entry.feature, column);
    columns += column == columns ? 1 : 0;
  }
  keys_.resize(columns);
  scales_.resize(columns);
  weights_.resize(columns * outputs_);
  for (size_t column = 0; column < columns; ++column) {
    scales_[column] = scaling_.features[features_[column]];
    keys_[column] = scales_[column].key;
    if (column >= dense) column_of_[features_[column]] = kAbsent;
  }

  centred_.resize(std::ssize(examples), std::ssize(scaling_.centred));
  ends_.resize(examples.size());
  const Entry* next = entries_.data();
  Entry* kept = entries_.data();
  for (size_t row = 0; row < examples.size(); ++row) {
    float* centred = centred_.row(row).data();
    for (size_t column = 0; column < dense; ++column)
      centred[column] = scaling_.centred[column].value;
    for (const Entry* end = next + examples[row].entries().size(); next != end; ++next) {
      const ScaledFeature& feature = scales_[next->feature];
      const float value = std::min(
          std::max(next->value * feature.scale + feature.offset, -kLargestInput), kLargestInput);
      if (next->feature < dense) {
        centred[next->feature] = value;
      } else {
        *kept++ = {next->feature, value};
      }
    }
    ends_[row] = kept - entries_.data();
  }
  centred_ = centred_.cwiseMax(-kLargestInput).cwiseMin(kLargestInput);
}

void Batch::ForEachEntry(const auto& visit) const {
  for (size_t row = 0, i = 0; row < ends_.size(); ++row) {
    for (const size_t end = ends_[row]; i < end; ++i) visit(row, entries_[i]);
  }
}

Matrix Batch::Scores() const {
  const Eigen::Map<const Matrix> weights(weights_.data(), std::ssize(keys_), outputs_);
  Matrix scores = centred_ * weights.topRows(centred_.cols());
  if (outputs_ > 1) {
    ForEachEntry([&](size_t row, Entry entry) {
      scores.row(row) += entry.value * weights.row(entry.feature);
    });
    return scores;
  }
  for (size_t row = 0, i = 0; row < ends_.size(); ++row) {
    float sum = 0;
    for (; i < ends_[row]; ++i) sum += entries_[i].value * weights_[entries_[i].feature];
    scores(row, 0) += sum;
  }
  return scores;
}

void Batch::Gradient(const Matrix& errors, Penalty penalty, float factor,
                     std::vector<float>& gradient) const {
  gradient.assign(weights_.size(), 0);
  Eigen::Map<Matrix> sums(gradient.data(), std::ssize(keys_), outputs_);
  sums.topRows(centred_.cols()).noalias() = centred_.transpose() * errors;
  if (outputs_ > 1) {
    ForEachEntry(
        [&](size_t row, Entry entry) { sums.row(entry.feature) += entry.value * errors.row(row); });
  } else {
    ForEachEntry([error = errors.data(), sum = gradient.data()](size_t row, Entry entry) {
      sum[entry.feature] += entry.value * error[row];
    });
  }
  if (penalty.l1 != 0 || penalty.l2 != 0) {
    Vector shares = Vector::Zero(sums.rows());
    shares.segment(1, centred_.cols() - 1)
        .setConstant(static_cast<float>(ends_.size()));  // Not the bias.
    ForEachEntry(
        [&](size_t, Entry entry) { shares[entry.feature] += scales_[entry.feature].rarity; });
    const auto weights =
        Eigen::Map<const Matrix>(weights_.data(), sums.rows(), sums.cols()).array();
    sums.array() += (penalty.l2 * weights + penalty.l1 * weights.sign()).colwise() * shares.array();
  }
  sums *= factor;
}

}  // namespace gradserve::trainer
