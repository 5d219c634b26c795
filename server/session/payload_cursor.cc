#include "server/session/payload_cursor.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {

absl::StatusOr<size_t> PayloadCursor::Take(const char* kind, const DenseTensor& tensor, float min,
                                           float max) {
  const Range range{position_, tensor.range.count};
  const size_t given = payload_.listed_counts ? (*payload_.listed_counts)[taken_]
                                              : std::min(range.count, payload_.count() - position_);
  if (given != range.count) {
    return absl::InvalidArgumentError(absl::StrCat(kind, " ", Quote(tensor.name), " has ", given,
                                                   " values; expected ", range.count, " for shape ",
                                                   ShapeText(tensor.shape)));
  }
  const bool known_good = payload_.within_bound() && min <= -kMaxMagnitude && max >= kMaxMagnitude;
  if (const auto bad = known_good ? std::nullopt : payload_.FindOutside(range, min, max)) {
    return WithReason(
        absl::InvalidArgumentError(absl::StrCat(
            kind, " ", Quote(tensor.name), " holds ", payload_.View({*bad, 1})[0], " at index ",
            *bad - position_, "; expected a finite number in [", min, ", ", max, "]")),
        v1::REASON_BAD_VALUE);
  }
  ++taken_;
  position_ = range.end();
  return range.start;
}

absl::Status PayloadCursor::Finish() const {
  if (position_ == payload_.count()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the request holds ", payload_.count(),
                                                 " values; its tensors take ", position_));
}

}  // namespace gradserve
