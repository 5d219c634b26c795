// What several servers say of one session, made into one account. Pure functions.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gradserve/v1/calls.pb.h"

namespace gradserve {

// A server that has a session of the name.
struct Holder {
  size_t server;
  std::string address;
  v1::SessionInfo info;
};

// Where a session's shards are.
struct Lineup {
  v1::Shard shard(size_t index) const;

  std::vector<size_t> servers;  // By shard. Just one if the session is whole.
  uint64_t incarnation = 0;
  bool forming = false;
};

// Fails unless the holders have each shard of one session once. NOT_FOUND if there are none, or
// they have only the start of a creation.
absl::StatusOr<Lineup> LineUp(std::span<const Holder> holders);

using TableList = google::protobuf::RepeatedPtrField<v1::Table>;
// Keeps the tables that both have, and adds up their rows.
void MergeTables(const TableList& shard, TableList& whole);

// Adds one more shard's description to that of the others. Tensors are left as they are.
void MergeInfo(const v1::SessionInfo& shard, v1::SessionInfo& whole);
v1::SessionInfo MergedInfo(std::span<const Holder> holders);

// Each server's listing, in the order of `addresses`, as one.
v1::ListResponse MergeListings(std::span<const v1::ListResponse> listings,
                               std::span<const std::string> addresses);

}  // namespace gradserve
