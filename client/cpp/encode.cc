#include "client/cpp/encode.h"

#include "proto/wire/status.h"

namespace gradserve {

absl::Status Encode(const std::string& session, std::span<const Input> inputs,
                    google::protobuf::RepeatedPtrField<v1::Tensor>& tensors,
                    std::vector<Values>& data) {
  for (const Input& input : inputs) {
    const absl::StatusOr<size_t> count = ElementCount(input.shape);
    if (!count.ok())
      return InSession(Invalid("tensor", input.name, count.status().message()), session);
    v1::Tensor& tensor = *tensors.Add();
    tensor.set_name(input.name);
    tensor.mutable_shape()->Add(input.shape.begin(), input.shape.end());
    tensor.set_group(input.group);
    tensor.set_accumulator(input.accumulator);
    for (const std::string& alias : input.aliases) tensor.add_aliases(alias);
    if (input.steps) tensor.set_steps(*input.steps);
    tensor.set_zeros(input.data == nullptr && *count != 0);
    if (!tensor.zeros()) data.push_back({{input.data, *count}});
  }
  return absl::OkStatus();
}

}  // namespace gradserve
