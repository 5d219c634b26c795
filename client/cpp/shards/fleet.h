// Finds a session among a list of servers, and creates, restores and removes it there.
//
// Creators agree through shard 0. Whoever creates that holds it until it seals all the shards with
// a first change. Until then they are "forming", and give way to another creator if their own has
// gone. So a set with a gap is an unfinished creation if all of it is forming, and has lost data if
// not.
#pragma once

#include <string>
#include <vector>

#include "client/cpp/link.h"
#include "client/cpp/shards/lineup.h"

namespace gradserve {

class Fleet {
 public:
  // It lives for one call, on one thread, and keeps these references.
  Fleet(Link& link, const std::string& session, const Interrupt& interrupt)
      : link_(link), session_(session), interrupt_(interrupt) {}

  absl::StatusOr<Lineup> Find();
  // `open` has the initial values. Nobody has joined the result yet.
  absl::StatusOr<Lineup> FindOrCreate(const Request& open);
  absl::Status Seal(const Lineup& lineup);

  absl::StatusOr<v1::ExchangeResponse> Remove();
  absl::StatusOr<v1::ExchangeResponse> Restore(const v1::ExchangeRequest& restore);

 private:
  absl::Status Survey(bool brief = true);
  // Whether removing the holders would leave shards behind on other servers.
  bool ListIsShort() const;
  absl::StatusOr<Lineup> Create(const Request& open);
  // Shard 0 first, and then the others at once.
  absl::Status CallLeaderFirst(const Lineup& lineup, std::vector<Request>& requests);
  // Sends `header` to each of `holders_`, naming the shard that it holds.
  absl::StatusOr<std::vector<Leg>> CallHolders(const v1::ExchangeRequest& header);
  // Returns the first failure, with its server's address.
  absl::Status Call(std::span<Leg> legs);

  Link& link_;
  const std::string& session_;
  const Interrupt& interrupt_;
  std::vector<Holder> holders_;  // As of the last survey.
};

}  // namespace gradserve
