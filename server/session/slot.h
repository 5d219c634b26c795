// What a name stands for: a session, damaged files, or nothing. Creates, replaces, restores and
// removes the session, and passes other calls on. Not thread-safe.
#pragma once

#include <memory>
#include <string>

#include "server/session/session.h"

namespace gradserve {

class Slot {
 public:
  Slot(std::string name, Resources resources) : name_(std::move(name)), resources_(resources) {}

  // Reads the session's files, or notes why they cannot be served. Call StartLeases next.
  void Recover();

  // As Session::Handle, for any call.
  absl::Status Handle(Call& call, Clock::time_point now);

  // Null if there is none.
  Session* session() const { return session_.get(); }
  bool empty() const { return !session_ && damage_.ok(); }

 private:
  absl::Status Open(Call& call, Clock::time_point now);
  absl::Status Restore(Call& call, Clock::time_point now);
  absl::Status Remove(Call& call);
  absl::Status DeleteTag(Call& call);
  absl::Status DescribeDamage(Call& call);

  // Takes the outcome of putting a new session in the place of the present one.
  absl::Status Install(absl::StatusOr<Ledger> ledger, Clock::time_point now);
  void MarkDamaged(const absl::Status& cause);

  const std::string name_;
  const Resources resources_;
  std::unique_ptr<Session> session_;
  absl::Status damage_;
};

}  // namespace gradserve
