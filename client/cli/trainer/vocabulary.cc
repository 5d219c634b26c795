#include "client/cli/trainer/vocabulary.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace gradserve::trainer {
namespace {

constexpr uint32_t kUnknown = UINT32_MAX;
constexpr uint64_t kSmallKeys = 1 << 24;
// So many fit a session's note.
constexpr size_t kMostCentred = 8'000;
// A scale past this would make a rounding error look like a signal.
constexpr double kLargestScale = 1e30;

}  // namespace

uint32_t Vocabulary::Find(uint64_t key) const {
  if (key < kSmallKeys) return key < small_.size() ? small_[key] : kUnknown;
  const auto found = large_.find(key);
  return found != large_.end() ? found->second : kUnknown;
}

uint32_t Vocabulary::Add(uint64_t key, double origin) {
  if (const uint32_t known = Find(key); known != kUnknown) return known;
  if (key < kSmallKeys && key >= small_.size()) small_.resize(std::bit_ceil(key + 1), kUnknown);
  features_.push_back({key, origin});
  return (key < kSmallKeys ? small_[key] : large_[key]) = features_.size() - 1;
}

[[gnu::flatten]] void Vocabulary::Encode(std::span<const Feature> row, Use use,
                                         std::vector<Entry>& entries) {
  rows_ += use == Use::kTrain ? 1 : 0;
  // In two passes, so that the cache misses of a row overlap.
  const size_t start = entries.size();
  entries.resize(start + row.size());
  for (size_t i = 0; i < row.size(); ++i) entries[start + i].feature = Find(row[i].key);
  size_t end = start;
  for (size_t i = 0; i < row.size(); ++i) {
    uint32_t number = entries[start + i].feature;
    if (number == kUnknown && use == Use::kKnownOnly) continue;
    if (number == kUnknown) number = Add(row[i].key, row[i].value);
    Statistics& feature = features_[number];
    const double value = row[i].value - feature.origin;
    entries[end++] = {number, static_cast<float>(value)};
    if (use != Use::kTrain) continue;
    feature.sum += value;
    feature.squares += value * value;
    ++feature.count;
  }
  entries.resize(end);
}

void Vocabulary::AppendCentred(std::vector<CentredFeature>& centred) const {
  const auto rows = static_cast<double>(rows_);
  for (const Statistics& feature : features_) {
    if (2 * feature.count <= rows_ || feature.squares == 0 || centred.size() == kMostCentred)
      continue;
    const auto count = static_cast<double>(feature.count);
    const double mean = feature.origin * (count / rows) + feature.sum / rows;
    const double variance = (feature.SquaresAbout(mean) + (rows - count) * mean * mean) / rows;
    if (variance <= 1e-28 * mean * mean) continue;
    centred.push_back({feature.key, mean, std::min(1 / std::sqrt(variance), kLargestScale)});
  }
  std::ranges::sort(centred.begin() + 1, centred.end(), {}, &CentredFeature::key);
}

float Vocabulary::ProposedScale(size_t feature) const {
  const Statistics& seen = features_[feature];
  const double size = std::sqrt(seen.SquaresAbout(0) / static_cast<double>(seen.count));
  // A table holds no value past 2^50.
  return size > 0 ? static_cast<float>(std::min(1 / size, 0x1p50)) : 1;
}

Scaling Vocabulary::Scale(const ModelSpec& spec, std::span<const float> scales) {
  Scaling scaling;
  const auto rows = static_cast<double>(std::max<size_t>(rows_, 1));
  for (const auto& [key, mean, scale] : spec.centred) {
    scaling.centred.push_back({Add(key, mean), static_cast<float>(-mean * scale)});
  }
  std::vector<double> squares(size());
  scaling.features.reserve(size());
  for (size_t i = 0; i < size(); ++i) {
    const Statistics& seen = features_[i];
    const double scale = i < scales.size() ? scales[i] : 1;
    const double rarity = rows / static_cast<double>(std::max<uint64_t>(seen.count, 1));
    scaling.features.push_back({seen.key, static_cast<float>(scale),
                                static_cast<float>(seen.origin * scale),
                                static_cast<float>(rarity)});
    squares[i] = seen.SquaresAbout(0) * scale * scale / rows;
  }
  for (size_t i = 0; i < spec.centred.size(); ++i) {
    const auto& [key, mean, scale] = spec.centred[i];
    const uint32_t number = scaling.centred[i].feature;
    scaling.features[number] = {key, static_cast<float>(scale),
                                static_cast<float>((features_[number].origin - mean) * scale), 1};
    squares[number] = 1;
  }
  for (const double each : squares) scaling.mean_square_norm += each;
  return scaling;
}

}  // namespace gradserve::trainer
