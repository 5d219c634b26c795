// One named session, as a state machine: calls in, replies out. Not thread-safe; the registry
// gives it one owner at a time.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/session/call.h"
#include "server/session/groups.h"
#include "server/session/selection.h"
#include "server/session/workers.h"
#include "server/state/dense_state.h"
#include "server/state/memory_budget.h"
#include "server/state/thread_pool.h"

namespace gradserve {

// What sessions share. It outlives them.
struct Resources {
  MemoryBudget& memory;
  ThreadPool& pool;
};

// Each method that takes a call either replies to it, or returns an error and changes nothing.
// ABORTED means that memory is short for now, and that the same call may be made again.
class Session {
 public:
  // Makes a session from an Open call. It does not reply: call Join next.
  static absl::StatusOr<std::unique_ptr<Session>> Create(Call& call, Resources resources);
  ~Session();

  // Answers an Open call, once `CheckJoinable` has passed or the call has created the session.
  absl::Status Join(Call& call);
  absl::Status CheckJoinable(const v1::OpenRequest& open) const;

  // Answers any call but Open and Remove.
  absl::Status Handle(Call& call);

  void Disconnect(ConnectionId connection) { workers_.Disconnect(connection); }

  const Workers& workers() const { return workers_; }
  const DenseState& state() const { return state_; }

 private:
  // A change for which everything that can fail has been done.
  struct Prepared {
    std::optional<Groups> groups;
    DensePlan plan;
    Reservation memory;
  };

  Session(std::string name, Resources resources);

  absl::Status Step(Call& call);
  absl::Status Pull(Call& call);
  absl::Status Edit(Call& call);
  absl::Status Close(Call& call);

  absl::StatusOr<Prepared> PrepareStep(const v1::StepRequest& step, const Call& call) const;
  absl::StatusOr<Prepared> PrepareEdit(const v1::EditRequest& edit, const Call& call) const;
  absl::StatusOr<Prepared> Prepare(DenseChange change, std::optional<Groups> groups) const;
  // The one way in which values and settings change.
  DenseUpdate Apply(Prepared prepared, const Payload& payload);

  absl::Status CheckSolo(const std::string& worker) const;
  absl::Status CheckIncarnation(uint64_t incarnation) const;
  std::vector<Segment> Snapshot(Selection& selection, v1::Snapshot& snapshot) const;
  void Describe(v1::SessionInfo& info, bool brief) const;

  const std::string name_;
  const Resources resources_;
  const uint64_t incarnation_;
  std::string creator_;
  size_t first_tensor_count_ = 0;
  v1::Mode mode_;
  std::string last_pusher_;
  Groups groups_;
  DenseState state_;
  Workers workers_;
  uint64_t version_ = 0;
  uint64_t step_ = 0;
  bool diverged_ = false;
  std::optional<double> loss_;
};

}  // namespace gradserve
