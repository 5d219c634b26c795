#include "client/cpp/shards/lineup.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_cat.h"
#include "proto/wire/shards.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {
namespace {

absl::Status WrongList(const auto&... parts) {
  return WithReason(absl::FailedPreconditionError(absl::StrCat(parts...)), v1::REASON_WRONG_SHARD);
}

absl::StatusOr<Lineup> Complete(std::span<const Holder> holders) {
  const Holder& first = holders[0];
  std::vector<const Holder*> by_shard(std::min(ShardCount(first.info.shard()), kMaxShards));
  Lineup lineup{.incarnation = first.info.incarnation()};
  for (const Holder& holder : holders) {
    const v1::Shard& shard = holder.info.shard();
    if (holder.info.incarnation() != lineup.incarnation || shard.index() >= by_shard.size()) {
      return WrongList(Quote(first.address), " and ", Quote(holder.address),
                       " have different sessions of this name; check the list, or remove or "
                       "replace the session");
    }
    if (const Holder* twin = std::exchange(by_shard[shard.index()], &holder)) {
      return WrongList(Quote(twin->address), " and ", Quote(holder.address),
                       " hold the same part; list each server once, and no copy of one");
    }
    lineup.forming |= holder.info.forming();
  }
  for (const Holder* holder : by_shard) {
    if (holder == nullptr) {
      return WrongList("none of these servers has shard ", lineup.servers.size(), " of ",
                       by_shard.size(),
                       ". Add its address to the list; or if its data is lost, put back a copy, or "
                       "remove the session and import an export");
    }
    lineup.servers.push_back(holder->server);
  }
  return lineup;
}

// Keeps those of `whole` that `shard` has too, and lets `merge` add to them.
template <typename Item>
void Intersect(const google::protobuf::RepeatedPtrField<Item>& shard,
               google::protobuf::RepeatedPtrField<Item>& whole, const auto& name,
               const auto& merge) {
  std::map<std::string, const Item*> theirs;
  for (const Item& item : shard) theirs[name(item)] = &item;
  google::protobuf::RepeatedPtrField<Item> both;
  for (Item& item : whole) {
    const auto found = theirs.find(name(item));
    if (found == theirs.end()) continue;
    merge(*found->second, item);
    both.Add(std::move(item));
  }
  whole.Swap(&both);
}

}  // namespace

v1::Shard Lineup::shard(size_t index) const {
  v1::Shard shard;
  shard.set_index(index);
  shard.set_count(servers.size());
  shard.set_incarnation(incarnation);
  return shard;
}

absl::StatusOr<Lineup> LineUp(std::span<const Holder> holders) {
  for (const Holder& holder : holders) {
    if (holder.info.damage().empty()) continue;
    return WithReason(
        absl::DataLossError(absl::StrCat("at ", Quote(holder.address), " ", holder.info.damage())),
        v1::REASON_DAMAGED);
  }
  absl::StatusOr<Lineup> lineup = holders.empty() ? absl::NotFoundError("") : Complete(holders);
  if (lineup.ok() || !std::ranges::all_of(holders, &v1::SessionInfo::forming, &Holder::info))
    return lineup;
  return absl::NotFoundError(holders.empty() ? "does not exist on these servers"
                                             : "has not been created on all of its servers");
}

void MergeTables(const TableList& shard, TableList& whole) {
  Intersect(shard, whole, std::mem_fn(&v1::Table::name), [](const v1::Table& from, v1::Table& to) {
    to.mutable_held()->set_rows(to.held().rows() + from.held().rows());
    to.mutable_held()->set_candidates(to.held().candidates() + from.held().candidates());
  });
}

void MergeInfo(const v1::SessionInfo& shard, v1::SessionInfo& whole) {
  whole.mutable_shard()->clear_index();
  whole.set_version(std::min(whole.version(), shard.version()));
  whole.set_step(std::min(whole.step(), shard.step()));
  whole.set_tensor_count(std::min(whole.tensor_count(), shard.tensor_count()));
  whole.set_parameter_count(whole.parameter_count() + shard.parameter_count());
  whole.set_bytes(whole.bytes() + shard.bytes());
  whole.set_row_count(whole.row_count() + shard.row_count());
  whole.set_connected_workers(std::max(whole.connected_workers(), shard.connected_workers()));
  whole.set_dropped(std::max(whole.dropped(), shard.dropped()));
  whole.set_diverged(whole.diverged() || shard.diverged());
  if (shard.has_gradient_norm())
    whole.set_gradient_norm(std::hypot(whole.gradient_norm(), shard.gradient_norm()));
  if (shard.has_checkpoint_age())
    whole.set_checkpoint_age(std::max(whole.checkpoint_age(), shard.checkpoint_age()));
  Intersect(shard.tags(), *whole.mutable_tags(), std::identity(), [](const auto&, auto&) {});
  MergeTables(shard.tables(), *whole.mutable_tables());
  Intersect(shard.workers(), *whole.mutable_workers(), std::mem_fn(&v1::WorkerInfo::id),
            [](const v1::WorkerInfo& from, v1::WorkerInfo& to) {
              to.set_connected(to.connected() && from.connected());
              to.set_awaited(to.awaited() || from.awaited());
            });
}

v1::SessionInfo MergedInfo(std::span<const Holder> holders) {
  v1::SessionInfo whole = holders[0].info;
  for (const Holder& holder : holders.subspan(1)) MergeInfo(holder.info, whole);
  return whole;
}

v1::ListResponse MergeListings(std::span<const v1::ListResponse> listings,
                               std::span<const std::string> addresses) {
  if (listings.size() == 1) return listings[0];
  v1::ListResponse whole;
  v1::ServerInfo& total = *whole.mutable_server();
  total.set_version(listings[0].server().version());
  total.set_uptime(listings[0].server().uptime());
  std::map<std::string, std::vector<Holder>> by_name;
  for (size_t server = 0; server < listings.size(); ++server) {
    const v1::ServerInfo& info = listings[server].server();
    total.set_memory_used(total.memory_used() + info.memory_used());
    total.set_memory_limit(total.memory_limit() + info.memory_limit());
    total.set_streams(total.streams() + info.streams());
    for (const v1::SessionInfo& session : listings[server].sessions())
      by_name[session.name()].push_back({server, addresses[server], session});
  }
  for (const auto& [name, holders] : by_name) {
    v1::SessionInfo& info = *whole.add_sessions();
    if (const absl::Status found = LineUp(holders).status(); !found.ok()) {
      info.set_name(name);
      info.set_damage(std::string(found.message()));
      continue;
    }
    info = MergedInfo(holders);
  }
  return whole;
}

}  // namespace gradserve
