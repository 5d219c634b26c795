// A safetensors file, read as a session. Each tensor of the file may be taken once. What is taken
// points into this object. Not thread-safe.
#pragma once

#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "client/cpp/edit.h"
#include "client/cpp/safetensors.h"

namespace gradserve::client {

class SavedSession {
 public:
  static absl::StatusOr<std::unique_ptr<SavedSession>> Open(const std::string& path);

  // What the file was written from. None if another program wrote it.
  const std::optional<v1::PullResponse>& description() const { return description_; }

  absl::StatusOr<Input> Take(const v1::Tensor& tensor);
  // `table` is from the description. Without `state`, the file's accumulators are left out.
  absl::StatusOr<Records> Take(const v1::Table& table, bool state);
  std::vector<Input> TakeRest();
  absl::Status CheckAllTaken() const;

 private:
  explicit SavedSession(SafetensorsFile file);

  const StoredTensor* Extract(const std::string& name);

  SafetensorsFile file_;
  std::optional<v1::PullResponse> description_;
  absl::flat_hash_map<std::string_view, const StoredTensor*> left_;
};

}  // namespace gradserve::client
