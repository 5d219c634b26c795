#include "server/session/workers.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"
#include "server/session/limits.h"

namespace gradserve {

absl::Status Workers::Join(const std::string& id, const Call& call) {
  GS_RETURN_IF_ERROR(CheckName("worker", id));
  if (workers_.size() == kMaxWorkers && !Knows(id)) {
    const auto idlest = std::ranges::min_element(workers_, {}, [](const auto& entry) {
      return std::pair(entry.second.connection != kNoConnection, entry.second.last_call);
    });
    if (idlest->second.connection != kNoConnection) {
      return absl::ResourceExhaustedError(
          absl::StrCat("already has ", kMaxWorkers, " connected workers, which is the limit"));
    }
    workers_.erase(idlest);
  }
  Touch(workers_[id], call);
  return absl::OkStatus();
}

absl::StatusOr<Workers::Worker*> Workers::Identify(const v1::Identity& identity, const Call& call) {
  if (identity.worker().empty() != (identity.sequence() == 0)) {
    return absl::InvalidArgumentError(
        "expected a worker id and a sequence number from 1 up, or neither");
  }
  if (identity.worker().empty()) return nullptr;
  const auto found = workers_.find(identity.worker());
  if (found == workers_.end()) {
    return WithReason(absl::FailedPreconditionError(
                          absl::StrCat("does not know worker ", Quote(identity.worker()),
                                       "; open the session again under a new id")),
                      v1::REASON_UNKNOWN_WORKER);
  }
  Worker& worker = found->second;
  if (identity.sequence() < worker.sequence) {
    return absl::FailedPreconditionError(absl::StrCat("worker ", Quote(identity.worker()),
                                                      " sent sequence number ", identity.sequence(),
                                                      "; expected at least ", worker.sequence));
  }
  Touch(worker, call);
  return &worker;
}

void Workers::Touch(Worker& worker, const Call& call) {
  worker.last_call = ++calls_;
  // A copy from an abandoned stream may arrive after the one that was resent on a newer stream.
  if (call.connection <= worker.connection) return;
  worker.connection = call.connection;
  call.replier->Attach(call.session());
}

void Workers::Disconnect(ConnectionId connection) {
  for (auto& [id, worker] : workers_) {
    if (worker.connection == connection) worker.connection = kNoConnection;
  }
}

size_t Workers::CountConnected() const {
  return std::ranges::count_if(
      workers_, [](const auto& entry) { return entry.second.connection != kNoConnection; });
}

void Workers::Describe(v1::SessionInfo& info) const {
  for (const auto& [id, worker] : workers_) {
    v1::WorkerInfo& described = *info.add_workers();
    described.set_id(id);
    described.set_connected(worker.connection != kNoConnection);
    described.set_sequence(worker.sequence);
    described.set_staleness(worker.staleness);
  }
}

}  // namespace gradserve
