// The checks on names and shapes that both ends make.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "gradserve/v1/session.pb.h"
#include "proto/wire/text.h"

namespace gradserve {

inline constexpr size_t kMaxRank = 32;
inline constexpr uint64_t kMaxElements = uint64_t{1} << 40;

inline std::span<const int64_t> ShapeOf(const v1::Tensor& tensor) {
  return {tensor.shape().data(), static_cast<size_t>(tensor.shape().size())};
}

// Fails on a negative dimension, or past kMaxRank or kMaxElements.
absl::StatusOr<size_t> ElementCount(std::span<const int64_t> shape);

// The floats in a row along the first dimension. A scalar is one row.
inline size_t FloatsInRow(std::span<const int64_t> shape) {
  return shape.empty() ? 1 : ElementCount(shape.subspan(1)).value_or(0);
}

// `kind` is what the message calls the tensor, such as "gradient".
absl::Status Invalid(const char* kind, const std::string& name, const auto&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(kind, " ", Quote(name), " ", parts...));
}

absl::Status WrongShape(const char* kind, const std::string& name, std::span<const int64_t> given,
                        std::span<const int64_t> expected);

absl::Status NoSuchRow(const std::string& name, std::span<const int64_t> shape, uint64_t row);
absl::Status CheckWidth(const v1::Rows& rows, size_t width);
absl::Status BadValue(const char* kind, const std::string& name, float value, size_t index,
                      float min, float max);
absl::Status SumTooLarge(const char* kind, const std::string& name, uint64_t key);

// Lists the first few of `tensors`, which have a `name`.
absl::Status NoSuchTensor(const std::string& name, const auto& tensors,
                          const std::string& kind = "tensor") {
  constexpr size_t kShown = 5;
  std::string message = "no " + kind + " " + Quote(name) + (tensors.empty() ? "" : "; it has ");
  for (size_t i = 0; i < std::min(kShown, tensors.size()); ++i) {
    message += (i == 0 ? "" : ", ") + Quote(tensors[i].name);
  }
  if (tensors.size() > kShown)
    message += " and " + std::to_string(tensors.size() - kShown) + " more";
  return absl::InvalidArgumentError(message);
}

}  // namespace gradserve
