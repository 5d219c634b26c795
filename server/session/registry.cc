#include "server/session/registry.h"

#include <spdlog/spdlog.h>

#include <atomic>
#include <latch>

#include "absl/strings/str_cat.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"
#include "server/session/limits.h"

namespace gradserve {
namespace {

constexpr std::chrono::milliseconds kRetryDelay{5};

}  // namespace

Registry::~Registry() {
  alarms_.Stop();
  AwaitIdle();
}

absl::Status Registry::Recover() {
  if (resources_.store == nullptr) return absl::OkStatus();
  GS_ASSIGN_OR_RETURN(const std::vector<std::string> names, resources_.store->Scan());
  for (const std::string& name : names) {
    Enqueue(name, {Lane::kDisk, [this](Slot& slot) {
                     slot.Recover();
                     ++session_count_;
                     return true;
                   }});
    AwaitIdle();  // One at a time, since replay needs room for a gradient.
  }
  // Only now can workers be heard, so only now do their leases start.
  ForEachSession([](Session& session) { session.StartLeases(Clock::now()); });
  return absl::OkStatus();
}

void Registry::Submit(Call submitted) {
  auto call = std::make_shared<Call>(std::move(submitted));
  if (const absl::Status valid = CheckName("session", call->session()); !valid.ok()) {
    call->Refuse(call->fault.ok() ? valid : call->fault);
    return;
  }
  auto run = [this, call, give_up = Clock::now() + patience_](Slot& slot) {
    const Clock::time_point now = Clock::now();
    absl::Status status = HandleWithinLimit(slot, *call, now);
    if (absl::IsAborted(status)) {
      if (now < give_up) return false;
      status = absl::ResourceExhaustedError(status.message());
    }
    if (!status.ok()) call->Refuse(status);
    return true;
  };
  Enqueue(call->session(), {call->lane(), std::move(run)});
}

absl::Status Registry::HandleWithinLimit(Slot& slot, Call& call, Clock::time_point now) {
  // The count changes ahead of the call, since others run meanwhile and its reply leaves early.
  const bool creates = slot.empty() && MayCreate(call.request.open());
  const bool removes = !slot.empty() && call.request.has_remove();
  const bool expected_to_exist = creates || (!slot.empty() && !removes);
  if (removes) --session_count_;
  absl::Status status = creates && ++session_count_ > max_sessions_
                            ? absl::ResourceExhaustedError(
                                  absl::StrCat("cannot be created beside ", max_sessions_,
                                               " others; remove one, or raise --max-sessions"))
                            : slot.Handle(call, now);
  if (expected_to_exist && slot.empty()) --session_count_;
  if (!expected_to_exist && !slot.empty()) ++session_count_;
  return status;
}

void Registry::Disconnect(const std::string& session, ConnectionId connection) {
  Enqueue(session, {Lane::kInline, [connection](Slot& slot) {
                      if (slot.session() != nullptr) slot.session()->Disconnect(connection);
                      return true;
                    }});
}

std::vector<std::string> Registry::Names(const std::string& after, size_t count) const {
  std::vector<std::string> names;
  const Lock lock(mutex_);
  for (auto entry = entries_.upper_bound(after); entry != entries_.end() && names.size() < count;
       ++entry) {
    names.push_back(entry->first);
  }
  return names;
}

void Registry::Suspend() {
  ForEachSession([](Session& session) { session.Suspend(); });
}

bool Registry::Flush() {
  std::atomic<bool> all_saved = true;
  ForEachSession([&](Session& session) {
    if (const absl::Status saved = session.Flush(); !saved.ok()) {
      spdlog::error("session {}: {}", Quote(session.model().name()), std::string(saved.message()));
      all_saved = false;
    }
  });
  return all_saved;
}

void Registry::ForEachSession(const std::function<void(Session&)>& visit) {
  const std::vector<std::string> names = Names("", SIZE_MAX);
  std::latch visited(std::ssize(names));
  for (const std::string& name : names) {
    Enqueue(name, {Lane::kDisk, [&](Slot& slot) {
                     if (slot.session() != nullptr) visit(*slot.session());
                     visited.count_down();
                     return true;
                   }});
  }
  visited.wait();
}

void Registry::AwaitIdle() {
  Lock lock(mutex_);
  while (task_count_ != 0) lock.Wait(idle_);
}

void Registry::Enqueue(const std::string& name, Task task) {
  const Lane lane = task.lane;
  Entries::iterator entry;
  {
    const Lock lock(mutex_);
    entry = entries_.try_emplace(name, name, resources_).first;
    entry->second.tasks.push_back(std::move(task));
    ++task_count_;
    if (entry->second.tasks.size() > 1) return;
  }
  lane == Lane::kInline ? RunHead(entry) : Dispatch(entry, lane, {});
}

void Registry::Dispatch(Entries::iterator entry, Lane lane, Clock::duration delay) {
  (lane == Lane::kDisk ? disk_lane_ : resources_.pool)
      .Post([this, entry] { RunHead(entry); }, delay);
}

void Registry::RunHead(Entries::iterator entry) {
  Slot& slot = entry->second.slot;
  std::deque<Task>& tasks = entry->second.tasks;
  Task* head = nullptr;
  {
    const Lock lock(mutex_);
    head = &tasks.front();  // Appending to a deque leaves its elements in place.
  }
  if (!head->run(slot)) return Dispatch(entry, head->lane, kRetryDelay);
  head->run = nullptr;  // What it owns may call back into the registry when freed.

  // Closing a large round is too long for a network thread.
  const Session* session = slot.session();
  if (head->lane == Lane::kInline && session != nullptr && session->has_large_rounds()) {
    *head = {Lane::kCompute, [](Slot&) { return true; }};
    return Dispatch(entry, head->lane, {});
  }
  Advance(entry);

  const Lock lock(mutex_);
  tasks.pop_front();
  if (!tasks.empty()) {
    Dispatch(entry, tasks.front().lane, {});
  } else if (slot.empty()) {
    entries_.erase(entry);
  }
  if (--task_count_ == 0) idle_.notify_all();
}

void Registry::Advance(Entries::iterator entry) {
  Session* session = entry->second.slot.session();
  if (session == nullptr) return;
  const Clock::time_point now = Clock::now();
  const std::optional<Clock::time_point> wanted = session->Advance(now);
  std::optional<Clock::time_point>& alarm = entry->second.wake_at;
  // An alarm that is set for sooner will do. Near ones keep few from piling up.
  if (!wanted || (alarm > now && alarm <= wanted)) return;
  alarm = std::min(*wanted, now + std::chrono::seconds(1));
  alarms_.Post(
      [this, name = entry->first] {
        Enqueue(name, {Lane::kInline, [](Slot&) { return true; }});
      },
      *alarm - now);
}

}  // namespace gradserve
