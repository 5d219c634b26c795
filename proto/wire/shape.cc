#include "proto/wire/shape.h"

#include "absl/strings/str_cat.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {

absl::StatusOr<size_t> ElementCount(std::span<const int64_t> shape) {
  if (shape.size() > kMaxRank) {
    return absl::InvalidArgumentError(
        absl::StrCat("has ", shape.size(), " dimensions; expected at most ", kMaxRank));
  }
  uint64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(count, extent, &count) || count > kMaxElements) {
      return absl::InvalidArgumentError(
          absl::StrCat("has shape ", ShapeText(shape),
                       "; expected no negative dimension and at most 2^40 values"));
    }
  }
  return count;
}

absl::Status WrongShape(const char* kind, const std::string& name, std::span<const int64_t> given,
                        std::span<const int64_t> expected) {
  return absl::InvalidArgumentError(absl::StrCat(
      kind, " ", Quote(name), " has shape ", ShapeText(given), "; expected ", ShapeText(expected)));
}

absl::Status NoSuchRow(const std::string& name, std::span<const int64_t> shape, uint64_t row) {
  return absl::InvalidArgumentError(absl::StrCat("tensor ", Quote(name), " has shape ",
                                                 ShapeText(shape), ", and so no row ",
                                                 static_cast<int64_t>(row)));
}

absl::Status CheckWidth(const v1::Rows& rows, size_t width) {
  if (rows.width() == 0 || rows.width() == width) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the rows for ", Quote(rows.name()), " have ",
                                                 rows.width(), " values each; expected ", width));
}

absl::Status BadValue(const char* kind, const std::string& name, float value, size_t index,
                      float min, float max) {
  return WithReason(absl::InvalidArgumentError(absl::StrCat(
                        kind, " ", Quote(name), " holds ", value, " at index ", index,
                        "; expected a finite number in [", min, ", ", max, "]",
                        kind == std::string_view("gradient")
                            ? ". The step was not applied, so you may skip this batch. If the loss "
                              "has been growing, lower the rate, and restore a tag or start afresh"
                            : "")),
                    v1::REASON_BAD_VALUE);
}

absl::Status SumTooLarge(const char* kind, const std::string& name, uint64_t key) {
  return WithReason(absl::InvalidArgumentError(absl::StrCat(kind, " ", Quote(name), " repeats key ",
                                                            key, ", whose sum is past 2^50")),
                    v1::REASON_BAD_VALUE);
}

}  // namespace gradserve
