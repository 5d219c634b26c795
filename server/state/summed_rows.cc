#include "server/state/summed_rows.h"

#include <algorithm>

#include "proto/wire/flush_denormals.h"
#include "proto/wire/magnitude.h"
#include "proto/wire/rows.h"

namespace gradserve {

SummedRows::SummedRows(std::span<const uint64_t> keys, size_t width, const Payload& payload,
                       size_t source)
    : width_(width) {
  keys_.reserve(keys.size());
  rows_.reserve(keys.size());
  std::vector<std::pair<uint32_t, Range>> to_add;
  const std::vector<uint32_t> numbers = NumberKeys(keys);
  for (size_t i = 0; i < keys.size(); ++i) {
    const Range row{source + i * width, width};
    if (numbers[i] == size()) {
      const bool whole = width != 0 && row.offset_in_block() + width <= kBlockFloats;
      keys_.push_back(keys[i]);
      rows_.push_back(whole ? payload.View(row).data() : nullptr);
      if (whole) continue;
    }
    to_add.emplace_back(numbers[i], row);
  }
  if (to_add.empty()) return;

  const FlushDenormals flush;
  sums_.reserve(std::min(to_add.size(), size()) * width);  // So that it never moves.
  std::vector<float*> sums(size());
  for (const auto& [index, row] : to_add) {
    if (sums[index] == nullptr) {
      sums_.resize(sums_.size() + width);
      sums[index] = sums_.data() + sums_.size() - width;
      if (rows_[index] != nullptr) std::copy_n(rows_[index], width, sums[index]);
      rows_[index] = sums[index];
    }
    float* next = sums[index];
    ForEachPart(row, [&](Range part) {
      const float* values = payload.View(part).data();
      GS_INDEPENDENT_ITERATIONS
      for (size_t i = 0; i < part.count; ++i) next[i] += values[i];
      next += part.count;
    });
  }
}

void SummedRows::SortByKey() {
  std::vector<std::pair<uint64_t, const float*>> pairs(size());
  for (size_t i = 0; i < size(); ++i) pairs[i] = {keys_[i], rows_[i]};
  std::ranges::sort(pairs, {}, [](const auto& pair) { return pair.first; });
  for (size_t i = 0; i < size(); ++i) std::tie(keys_[i], rows_[i]) = pairs[i];
}

std::optional<uint64_t> SummedRows::FindOverflow() const {
  if (WithinBound(sums_)) return std::nullopt;
  size_t index = 0;
  while (WithinBound({rows_[index], width_})) ++index;
  return keys_[index];
}

double SummedRows::SumOfSquares() const {
  double squares = 0;
  for (const float* row : rows_) squares += gradserve::SumOfSquares({row, width_});
  return squares;
}

}  // namespace gradserve
