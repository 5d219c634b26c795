// The tensors of a sharded session. Each shard has them all, but under ids of its own, since two
// workers may add tensors at once. Only those that every shard has count, and get a whole id.
// Not thread-safe.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "proto/wire/shards.h"

namespace gradserve {

class Catalog {
 public:
  struct Entry {
    Split split;
    std::vector<uint32_t> ids;  // By shard.
    uint32_t holders = 0;
    std::optional<uint32_t> whole_id;
  };

  explicit Catalog(size_t shards) : by_shard_(shards) {}

  // Takes in each shard's description, and returns those of the whole tensors.
  absl::StatusOr<google::protobuf::RepeatedPtrField<v1::Tensor>> Learn(
      std::span<const v1::SessionInfo* const> infos);

  std::span<Entry* const> whole() const { return whole_; }
  std::span<Entry* const> of_shard(size_t shard) const { return by_shard_[shard]; }
  // Null unless it is a whole tensor.
  const Entry* Find(const std::string& name) const;

 private:
  std::deque<Entry> entries_;
  absl::flat_hash_map<std::string, Entry*> by_name_and_shape_;
  absl::flat_hash_map<std::string, Entry*> whole_by_name_;
  std::vector<Entry*> whole_;
  std::vector<std::vector<Entry*>> by_shard_;
};

}  // namespace gradserve
