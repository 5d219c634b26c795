// All sessions by name. Thread-safe.
//
// Each name has a queue, and whoever runs its head owns the session. A light call to an idle
// session runs on the caller's thread. Any other runs on a pool, so no session waits for another.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/session/call.h"
#include "server/session/slot.h"
#include "server/state/mutex.h"

namespace gradserve {

class Registry {
 public:
  // A call that finds no memory is tried again for `patience`.
  Registry(Resources resources, Clock::duration patience, size_t max_sessions = SIZE_MAX)
      : resources_(resources), patience_(patience), max_sessions_(max_sessions) {}
  ~Registry();

  // Call first, to load the store's sessions. One that is damaged is no error.
  absl::Status Recover();

  // The call's replier gets exactly one reply.
  void Submit(Call submitted);
  // Tells a session that a stream which called it has ended.
  void Disconnect(const std::string& session, ConnectionId connection);

  // Up to `count` names that sort after `after`. Some may have no session by the time of a call.
  std::vector<std::string> Names(const std::string& after, size_t count) const;

  // To stop: Suspend, end the streams, and Flush, which returns whether every change is on disk.
  void Suspend();
  bool Flush();
  // Waits for the calls that have been submitted to be taken.
  void AwaitIdle();

 private:
  struct Task {
    Lane lane;
    // Returns false to stay at the head of the queue and run again shortly.
    std::function<bool(Slot&)> run;
  };
  struct Entry {
    Entry(const std::string& name, Resources resources) : slot(name, resources) {}

    Slot slot;  // With `wake_at`, belongs to whoever runs the head of `tasks`.
    std::optional<Clock::time_point> wake_at;
    std::deque<Task> tasks;
  };
  using Entries = std::map<std::string, Entry>;

  absl::Status HandleWithinLimit(Slot& slot, Call& call, Clock::time_point now);
  void Enqueue(const std::string& name, Task task);
  void Dispatch(Entries::iterator entry, Lane lane, Clock::duration delay);
  void RunHead(Entries::iterator entry);
  void Advance(Entries::iterator entry);
  void ForEachSession(const std::function<void(Session&)>& visit);

  const Resources resources_;
  const Clock::duration patience_;
  const size_t max_sessions_;
  std::atomic<size_t> session_count_ = 0;
  mutable Mutex mutex_;
  std::condition_variable idle_;
  Entries entries_ ABSL_GUARDED_BY(mutex_);
  size_t task_count_ ABSL_GUARDED_BY(mutex_) = 0;
  ThreadPool disk_lane_{8};
  // A thread of its own, so that no wait ends late because the others are busy.
  ThreadPool alarms_{1};
};

}  // namespace gradserve
