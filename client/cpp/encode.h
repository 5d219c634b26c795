// Describes the caller's tensors and rows in a request.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "client/cpp/request.h"
#include "client/cpp/tensor.h"
#include "proto/wire/shape.h"

namespace gradserve {

// Appends a description of each input to `tensors`, and its values to `data`.
absl::Status Encode(const std::string& session, std::span<const Input> inputs,
                    google::protobuf::RepeatedPtrField<v1::Tensor>& tensors,
                    std::vector<Values>& data);

// The same for rows, whose values the caller deals with.
template <typename Float>
absl::Status Encode(const RowsView<Float>& view, v1::Rows& rows) {
  const size_t count = view.keys.size();
  if (count == 0 ? !view.values.empty() : view.values.size() % count != 0) {
    return absl::InvalidArgumentError(absl::StrCat(Quote(view.name), " has ", view.values.size(),
                                                   " values for ", count, " keys"));
  }
  if (!view.found.empty() && view.found.size() != count) {
    return absl::InvalidArgumentError(Quote(view.name) + " needs a found flag for each key");
  }
  rows.set_name(view.name);
  rows.mutable_keys()->Add(view.keys.data(), view.keys.data() + count);
  if (count != 0) rows.set_width(view.values.size() / count);
  return absl::OkStatus();
}

}  // namespace gradserve
