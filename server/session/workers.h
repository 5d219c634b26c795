// The workers that a session knows. Not thread-safe.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/session/call.h"
#include "server/session/limits.h"
#include "server/state/clock.h"
#include "server/storage/format.pb.h"

namespace gradserve {

struct Worker {
  // These three are stored. A clock may run ahead of its records, and a full disk keeps no leave.
  uint64_t sequence = 0;  // Of its last applied change.
  uint64_t clock = 0;     // How many steps it has taken, counted from where the others were.
  bool member = false;    // Whether others wait for it.

  ConnectionId connection = kNoConnection;
  Clock::time_point heard_at;
  uint64_t staleness = 0;
  // The session's step after its last push, or when it was first heard.
  std::optional<uint64_t> pushed_at;
  bool hung = false;  // Only a push or an Open makes it a member again.
};

class Workers {
 public:
  using Map = std::map<std::string, Worker>;

  void Load(const storage::Image& image);
  void Save(storage::Image& image) const;

  Map& all() { return workers_; }
  const Map& all() const { return workers_; }
  Worker* Find(const std::string& id);
  const Worker* Find(const std::string& id) const { return const_cast<Workers*>(this)->Find(id); }
  // How many different workers have ever joined, or kMaxWorkers once the first round is past.
  uint64_t joins() const { return joins_; }
  size_t CountConnected() const;
  std::optional<uint64_t> SlowestClock() const;

  // For an unknown id. At the limit, picks the disconnected worker that has been silent longest to
  // be forgotten.
  absl::StatusOr<storage::Record::Join> PlanJoin(const std::string& id) const;
  void Join(const storage::Record::Join& join);
  // For a new mode, whose only member so far is `first`, if that is known.
  void Restart(const std::string& first);
  void PassFirstRound() { joins_ = kMaxWorkers; }

 private:
  Map workers_;
  uint64_t joins_ = 0;
};

// Notes in `record` whose change it is, if it has a sender.
void AddContributor(const v1::Identity& identity, storage::Record& record);

}  // namespace gradserve
