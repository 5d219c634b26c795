// Makes each call about a sharded session on all of its shards, and answers as one server would.
// Not thread-safe.
#pragma once

#include <string>
#include <vector>

#include "client/cpp/link.h"
#include "client/cpp/shards/catalog.h"
#include "client/cpp/shards/lineup.h"
#include "client/cpp/shards/versions.h"

namespace gradserve {

class ShardedSession {
 public:
  // `link` must outlive it.
  ShardedSession(Link& link, std::string name, Lineup lineup);

  // Any call but Remove and Restore, and an Open only to join.
  absl::StatusOr<v1::ExchangeResponse> Call(const Request& request, Effort effort,
                                            const Interrupt& interrupt);

 private:
  using Legs = std::vector<Leg>;

  absl::Status CheckEdit(const Request& request, const Interrupt& interrupt);
  absl::Status Claim(const Request& step, Effort effort, const Interrupt& interrupt);
  absl::StatusOr<v1::ExchangeResponse> PullIfNewer(const Request& request,
                                                   const Interrupt& interrupt);
  // A Step or a Pull. It pulls again, up to `tries` times in all, if the replies do not fit
  // together.
  absl::StatusOr<v1::ExchangeResponse> Fetch(const Request& request, Effort effort,
                                             const Interrupt& interrupt, int tries = 8);
  absl::StatusOr<v1::ExchangeResponse> Describe(bool brief, const Interrupt& interrupt);

  // Gives each request its shard's own epoch and versions.
  void Personalize(std::span<Request> requests) const;
  absl::Status Send(
      std::span<Request> requests, Legs& legs, Effort effort, const Interrupt& interrupt,
      absl::FunctionRef<void()> headed = [] {});
  // The replies as one, without the contents of their snapshots.
  absl::StatusOr<v1::ExchangeResponse> Merge(const Legs& legs);

  Link& link_;
  const std::string name_;
  const Lineup lineup_;
  Catalog catalog_;
  Versions versions_;
  std::vector<v1::Epoch> seen_;  // By shard.
  uint64_t clock_ = 0;
  bool solo_ = false;
  bool has_pushed_ = false;
  // A change was applied in part. No other is sent until every shard answers again.
  bool in_doubt_ = false;
};

}  // namespace gradserve
