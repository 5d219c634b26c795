// One named session, as a state machine: calls and the time in, records and replies out.
// Not thread-safe; the registry gives it one owner at a time.
#pragma once

#include <optional>

#include "server/session/call.h"
#include "server/session/ledger.h"
#include "server/session/pacer.h"

namespace gradserve {

class Session {
 public:
  explicit Session(Ledger ledger) : ledger_(std::move(ledger)), pacer_(ledger_) {}
  // Refuses the calls that still wait, and leaves the files alone from then on.
  ~Session();

  // Gives the members one lease from `now` to be heard from. Until then, nothing expires.
  void StartLeases(Clock::time_point now);

  // Takes any call but Remove and Restore, and an Open only to join. Replies, now or later, or
  // returns an error and changes nothing. ABORTED means that memory is short for now, and that the
  // same call may be made again.
  absl::Status Handle(Call& call, Clock::time_point now);
  void Disconnect(ConnectionId connection);

  // Does what is due. Call it after each of the above, and again by the time that it returns.
  std::optional<Clock::time_point> Advance(Clock::time_point now);

  // For a server that is stopping. Its streams end, but their workers have not left.
  void Suspend();
  // Blocks until every change is on disk.
  absl::Status Flush();

  const Model& model() const { return ledger_.model(); }
  bool has_large_rounds() const {
    return !pacer_.idle() &&
           model().state().parameter_count() + pacer_.row_floats() > kInlineFloats;
  }
  // Workers, and the creator of a shard that is still forming.
  size_t CountConnected() const {
    return model().workers().CountConnected() +
           (model().forming() && maker_ != kNoConnection ? 1 : 0);
  }
  void Describe(v1::SessionInfo& info, bool brief, bool workers = false) const;

 private:
  absl::Status Join(Call& call, Clock::time_point now);
  absl::Status Step(Call& call, Clock::time_point now);
  absl::Status Pull(Call& call);
  absl::Status Report(Call& call, Clock::time_point now);
  absl::Status Edit(Call& call, Clock::time_point now);
  absl::Status Close(Call& call);
  absl::Status Heartbeat(Call& call, Clock::time_point now);
  absl::Status TakeCheckpoint(Call& call);

  absl::Status CheckIncarnation(uint64_t seen) const;
  absl::Status CheckHistory(const v1::Identity& identity) const;
  absl::Status CheckEdit(const v1::EditRequest& edit, const Worker* editor);
  absl::Status CheckSolo(const std::string& id) const;
  absl::StatusOr<Worker*> FindWorker(const std::string& id);
  // The sender of a change, or null if it gave no id.
  absl::StatusOr<Worker*> Identify(const v1::Identity& identity, const Call& call,
                                   Clock::time_point now);

  Ledger ledger_;
  Pacer pacer_;
  bool suspended_ = true;
  ConnectionId maker_ = kNoConnection;
  Clock::time_point watched_until_;
  Clock::time_point next_measure_;
};

// For calls that need files, on a server that has none.
absl::Status InMemoryError();
// For a caller that names another incarnation.
absl::Status ReplacedError();

}  // namespace gradserve
