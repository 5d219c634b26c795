// What a client knows of its session's tensors. With it a step names tensors by id alone.
// Not thread-safe.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "client/cpp/tensor.h"
#include "gradserve/v1/session.pb.h"

namespace gradserve {

class Layout {
 public:
  struct Entry {
    std::string name;
    Shape shape;
    std::string group;
    size_t count;
  };

  // Takes in the tensors that come next by id. A session only ever appends.
  absl::Status Learn(const google::protobuf::RepeatedPtrField<v1::Tensor>& tensors);

  // Callers mostly keep the session's order, so the id `likely` is tried first.
  std::optional<uint32_t> Find(const std::string& name, uint32_t likely) const;

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
  absl::flat_hash_map<std::string, uint32_t> ids_;
};

// Appends a description of each input to `tensors`, and its values to `data`.
absl::Status Encode(const std::string& session, std::span<const Input> inputs,
                    google::protobuf::RepeatedPtrField<v1::Tensor>& tensors,
                    std::vector<std::span<const float>>& data);

}  // namespace gradserve
