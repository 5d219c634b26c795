#include "client/cpp/shards/check.h"

#include <cmath>

#include "client/cpp/shards/scatter.h"
#include "proto/wire/flush_denormals.h"
#include "proto/wire/magnitude.h"
#include "proto/wire/rows.h"
#include "proto/wire/shape.h"
#include "proto/wire/status.h"

namespace gradserve {
namespace {

// Of what is sent, which for int8 includes what was owed.
double SquaresOf(const Values& values) {
  if (values.owed == nullptr) return SumOfSquares(values.floats);
  std::array<float, 4096> sums;
  double squares = 0;
  for (size_t start = 0; start < values.floats.size(); start += sums.size()) {
    const Values part = values.Part(start, std::min(sums.size(), values.floats.size() - start));
    std::transform(part.floats.begin(), part.floats.end(), part.owed, sums.begin(), std::plus());
    squares += SumOfSquares(std::span(sums).first(part.floats.size()));
  }
  return squares;
}

// Returns the sum of their squares, which also shows at once that nearly any values are in range.
absl::StatusOr<double> Measure(const char* kind, const std::string& name, const Values& sent) {
  const std::span<const float> values = sent.floats;
  const double squares = SquaresOf(sent);
  if (squares <= double{kMaxMagnitude} * kMaxMagnitude) return squares;
  const auto bad = std::ranges::find_if_not(
      values, [](float value) { return std::abs(value) <= kMaxMagnitude; });
  if (bad == values.end()) return squares;
  return BadValue(kind, name, *bad, bad - values.begin(), -kMaxMagnitude, kMaxMagnitude);
}

// As Measure, after adding up the rows of repeated keys.
absl::StatusOr<double> MeasureRows(const v1::Rows& rows, std::span<const float> values) {
  GS_ASSIGN_OR_RETURN(const double unsummed, Measure("gradient", rows.name(), {values}));
  const std::vector<uint32_t> numbers = NumberKeys(KeysOf(rows));
  if (numbers.empty() || numbers.back() + 1 == numbers.size()) return unsummed;
  const size_t width = rows.width();
  std::vector<float> sums((std::ranges::max(numbers) + 1) * width);
  const FlushDenormals flush;
  for (size_t i = 0; i < numbers.size(); ++i) {
    float* sum = sums.data() + numbers[i] * width;
    const float* row = values.data() + i * width;
    for (size_t j = 0; j < width; ++j) sum[j] += row[j];
  }
  if (WithinBound(sums)) return SumOfSquares(sums);
  int i = 0;
  while (WithinBound(std::span(sums).subspan(numbers[i] * width, width))) ++i;
  return SumTooLarge("gradient", rows.name(), rows.keys(i));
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

absl::Status CheckPush(const Layout& layout, Request& request) {
  v1::StepRequest& step = *request.header.mutable_step();
  auto next = request.data.begin();
  double total = 0;
  for (const uint32_t id : step.tensor_ids()) {
    const Layout::Entry& entry = layout.entries()[id];
    GS_ASSIGN_OR_RETURN(const double squares, Measure("gradient", entry.name, *next++));
    if (entry.trained == true) total += squares;
  }
  for (const v1::Rows& rows : step.rows()) {
    GS_RETURN_IF_ERROR(CheckRows(layout, rows));
    GS_ASSIGN_OR_RETURN(const double squares, MeasureRows(rows, next++->floats));
    if (layout.IsTrained(rows.name()) == true) total += squares;
  }
  for (const v1::Rows& rows : step.reply().lookups()) GS_RETURN_IF_ERROR(CheckRows(layout, rows));
  step.set_gradient_norm(std::sqrt(total));
  return absl::OkStatus();
}

absl::Status CheckUpload(const Request& request) {
  auto next = request.data.begin();
  for (const v1::Tensor* tensor : UploadedTensors(request.header)) {
    const std::span<const float> values = next++->floats;
    if (tensor->accumulator().empty()) {
      GS_RETURN_IF_ERROR(Measure("tensor", tensor->name(), {values}).status());
    } else if (!std::isfinite(SumOfSquares(values))) {  // Its range is for its rule to say.
      return WithReason(absl::InvalidArgumentError(tensor->accumulator() + " of tensor " +
                                                   Quote(tensor->name()) + " is not finite"),
                        v1::REASON_BAD_VALUE);
    }
  }
  for (const v1::Rows& rows : request.header.edit().load_rows()) {
    GS_RETURN_IF_ERROR(Measure("table", rows.name(), *next++).status());
    if (!rows.keys().empty() &&
        std::cmp_less(NumberKeys(KeysOf(rows)).back() + 1, rows.keys_size()))
      return absl::InvalidArgumentError("table " + Quote(rows.name()) +
                                        " is given two values for one key");
  }
  return absl::OkStatus();
}

}  // namespace gradserve
