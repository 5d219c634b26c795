#include "client/cpp/shards/check.h"

#include <cmath>

#include "absl/container/flat_hash_set.h"
#include "client/cpp/shards/scatter.h"
#include "proto/wire/flush_denormals.h"
#include "proto/wire/magnitude.h"
#include "proto/wire/rows.h"
#include "proto/wire/shape.h"
#include "proto/wire/status.h"

namespace gradserve {
namespace {

// Returns the sum of their squares, which also shows at once that nearly any values are in range.
absl::StatusOr<double> Measure(const char* kind, const std::string& name,
                               std::span<const float> values) {
  const double squares = SumOfSquares(values);
  if (squares <= double{kMaxMagnitude} * kMaxMagnitude) return squares;
  const auto bad = std::ranges::find_if_not(
      values, [](float value) { return std::abs(value) <= kMaxMagnitude; });
  if (bad == values.end()) return squares;
  return BadValue(kind, name, *bad, bad - values.begin(), -kMaxMagnitude, kMaxMagnitude);
}

// As Measure, after adding up the rows of repeated keys.
absl::StatusOr<double> MeasureRows(const v1::Rows& rows, std::span<const float> values) {
  GS_ASSIGN_OR_RETURN(double squares, Measure("gradient", rows.name(), values));
  const size_t width = rows.width();
  absl::flat_hash_map<uint64_t, size_t> firsts(rows.keys_size());
  absl::flat_hash_map<uint64_t, size_t> starts;
  std::vector<float> sums;
  std::vector<uint64_t> repeated;
  const FlushDenormals flush;
  for (size_t i = 0; const uint64_t key : rows.keys()) {
    const std::span<const float> row = values.subspan(i * width, width);
    const auto [first, is_new] = firsts.try_emplace(key, i++);
    if (is_new) continue;
    const auto [start, is_second] = starts.try_emplace(key, sums.size());
    if (is_second) {
      const std::span<const float> earlier = values.subspan(first->second * width, width);
      sums.insert(sums.end(), earlier.begin(), earlier.end());
      repeated.push_back(key);
    }
    float* sum = sums.data() + start->second;
    std::transform(row.begin(), row.end(), sum, sum, std::plus());
  }
  if (sums.empty()) return squares;
  squares = 0;
  for (size_t i = 0; const uint64_t key : rows.keys()) {
    if (!starts.contains(key)) squares += SumOfSquares(values.subspan(i * width, width));
    ++i;
  }
  for (size_t i = 0; i < repeated.size(); ++i) {
    if (!WithinBound(std::span(sums).subspan(i * width, width)))
      return SumTooLarge("gradient", rows.name(), repeated[i]);
  }
  return squares + SumOfSquares(sums);
}

absl::Status CheckRows(const Layout& layout, const v1::Rows& rows) {
  const std::optional<uint32_t> id = layout.Find(rows.name(), 0);
  const Layout::TableEntry* table = layout.FindTable(rows.name());
  if (!id && table == nullptr)
    return absl::InvalidArgumentError("no table or tensor " + Quote(rows.name()));
  const size_t width = id ? FloatsInRow(layout.entries()[*id].shape) : table->dim;
  if (!rows.keys().empty() && rows.width() == 0 && width != 0)
    return absl::InvalidArgumentError(Quote(rows.name()) + " has keys, but no values");
  for (const uint64_t row : id ? KeysOf(rows) : std::span<const uint64_t>()) {
    const Shape& shape = layout.entries()[*id].shape;
    if (shape.empty() || std::cmp_greater_equal(row, shape[0]))
      return NoSuchRow(rows.name(), shape, row);
  }
  return CheckWidth(rows, width);
}

}  // namespace

absl::Status CheckPush(const Layout& layout, std::span<const Lookup> lookups, Request& request) {
  v1::StepRequest& step = *request.header.mutable_step();
  auto next = request.data.begin();
  double total = 0;
  for (const uint32_t id : step.tensor_ids()) {
    const Layout::Entry& entry = layout.entries()[id];
    GS_ASSIGN_OR_RETURN(const double squares, Measure("gradient", entry.name, next++->floats));
    if (entry.trained == true) total += squares;
  }
  for (const v1::Rows& rows : step.rows()) {
    GS_RETURN_IF_ERROR(CheckRows(layout, rows));
    GS_ASSIGN_OR_RETURN(const double squares, MeasureRows(rows, next++->floats));
    if (layout.IsTrained(rows.name()) == true) total += squares;
  }
  for (const Lookup& lookup : lookups) {
    v1::Rows rows;
    GS_RETURN_IF_ERROR(Encode(lookup, rows));
    GS_RETURN_IF_ERROR(CheckRows(layout, rows));
  }
  step.set_gradient_norm(std::sqrt(total));
  return absl::OkStatus();
}

absl::Status CheckUpload(const Request& request) {
  auto next = request.data.begin();
  for (const v1::Tensor* tensor : UploadedTensors(request.header)) {
    const std::span<const float> values = next++->floats;
    if (tensor->accumulator().empty()) {
      GS_RETURN_IF_ERROR(Measure("tensor", tensor->name(), values).status());
    } else if (!std::isfinite(SumOfSquares(values))) {  // Its range is for its rule to say.
      return WithReason(absl::InvalidArgumentError(tensor->accumulator() + " of tensor " +
                                                   Quote(tensor->name()) + " is not finite"),
                        v1::REASON_BAD_VALUE);
    }
  }
  for (const v1::Rows& rows : request.header.edit().load_rows()) {
    GS_RETURN_IF_ERROR(Measure("table", rows.name(), next++->floats).status());
    if (std::cmp_less(absl::flat_hash_set<uint64_t>(rows.keys().begin(), rows.keys().end()).size(),
                      rows.keys_size()))
      return absl::InvalidArgumentError("table " + Quote(rows.name()) +
                                        " is given two values for one key");
  }
  return absl::OkStatus();
}

}  // namespace gradserve
