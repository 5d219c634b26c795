#include "proto/wire/shape.h"

#include "absl/strings/str_cat.h"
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

}  // namespace gradserve
