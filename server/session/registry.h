// All sessions by name. Thread-safe.
//
// Each name has a queue, and whoever holds the queue owns the session. A light call to an idle
// session runs on the caller's thread. Any other runs on the pool, so no session waits for another.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "server/session/call.h"
#include "server/session/session.h"
#include "server/state/mutex.h"

namespace gradserve {

class Registry {
 public:
  // A call that finds no memory is tried again for `patience`.
  Registry(Resources resources, Clock::duration patience)
      : resources_(resources), patience_(patience) {}
  ~Registry() { AwaitIdle(); }

  // Waits for the calls that have been submitted.
  void AwaitIdle();

  // The call's replier gets exactly one reply.
  void Submit(Call submitted);

  // Tells a session that a stream which called it has ended.
  void Disconnect(const std::string& session, ConnectionId connection);

  // Up to `count` names that sort after `after`. Some may have no session by the time of a call.
  std::vector<std::string> Names(const std::string& after, size_t count) const;

 private:
  // Returns false to stay at the head of the queue and run again shortly.
  using Task = std::function<bool(std::unique_ptr<Session>&)>;
  struct Slot {
    std::unique_ptr<Session> session;  // Belongs to whoever runs the head of `tasks`.
    std::deque<Task> tasks;
  };
  using Slots = std::map<std::string, Slot>;

  void Enqueue(const std::string& name, Task task, bool heavy);
  void RunHead(Slots::iterator slot);

  absl::Status Dispatch(std::unique_ptr<Session>& session, Call& call) const;
  absl::Status Open(std::unique_ptr<Session>& session, Call& call) const;

  const Resources resources_;
  const Clock::duration patience_;
  mutable Mutex mutex_;
  std::condition_variable idle_;
  Slots slots_ ABSL_GUARDED_BY(mutex_);
  size_t task_count_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gradserve
