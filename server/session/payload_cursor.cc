#include "server/session/payload_cursor.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/wire/shape.h"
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
    return BadValue(kind, tensor.name, payload_.View({*bad, 1})[0], *bad - position_, min, max);
  }
  ++taken_;
  position_ = range.end();
  return range.start;
}

absl::StatusOr<SummedRows> PayloadCursor::TakeRows(const char* kind, const v1::Rows& rows,
                                                   size_t width) {
  // No payload is so large, and the product below cannot overflow.
  const size_t count = std::min<size_t>(width, uint64_t{1} << 36) * rows.keys_size();
  GS_ASSIGN_OR_RETURN(
      const size_t source,
      Take(kind, {rows.name(), {rows.keys_size(), static_cast<int64_t>(width)}, 0, {0, count}}));
  SummedRows summed(KeysOf(rows), width, payload_, source);
  if (const std::optional<uint64_t> key = summed.FindOverflow()) {
    return SumTooLarge(kind, rows.name(), *key);
  }
  return summed;
}

absl::StatusOr<FloatSource> PayloadCursor::TakeRaw(size_t count) {
  if (count > payload_.count() - position_) {
    return absl::InvalidArgumentError(absl::StrCat("its records have ",
                                                   (payload_.count() - position_) * sizeof(float),
                                                   " bytes; expected ", count * sizeof(float)));
  }
  return [&payload = payload_,
          next = std::exchange(position_, position_ + count)](std::span<float> into) mutable {
    payload.CopyTo({std::exchange(next, next + into.size()), into.size()}, into.data());
    return absl::OkStatus();
  };
}

absl::Status PayloadCursor::Finish() const {
  if (position_ == payload_.count()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the request holds ", payload_.count(),
                                                 " values; its tensors take ", position_));
}

}  // namespace gradserve
