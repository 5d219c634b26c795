#include "server/session/registry.h"

#include <spdlog/spdlog.h>

#include "absl/strings/str_cat.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"
#include "server/session/limits.h"
#include "server/session/validate.h"

namespace gradserve {
namespace {

constexpr std::chrono::milliseconds kRetryDelay{5};

absl::Status NoSuchSession() { return absl::NotFoundError("does not exist on this server"); }

}  // namespace

void Registry::AwaitIdle() {
  Lock lock(mutex_);
  while (task_count_ != 0) lock.Wait(idle_);
}

void Registry::Submit(Call submitted) {
  auto call = std::make_shared<Call>(std::move(submitted));
  if (const absl::Status valid = CheckName("session", call->session()); !valid.ok()) {
    call->Refuse(call->fault.ok() ? valid : call->fault);
    return;
  }
  auto task = [this, call, give_up = Clock::now() + patience_](std::unique_ptr<Session>& session) {
    absl::Status status = Dispatch(session, *call);
    if (absl::IsAborted(status)) {
      if (Clock::now() < give_up) return false;
      status = absl::ResourceExhaustedError(status.message());
    }
    if (!status.ok()) call->Refuse(status);
    return true;
  };
  Enqueue(call->session(), std::move(task), call->heavy());
}

void Registry::Disconnect(const std::string& session, ConnectionId connection) {
  const auto task = [connection](std::unique_ptr<Session>& session) {
    if (session) session->Disconnect(connection);
    return true;
  };
  Enqueue(session, task, /*heavy=*/false);
}

std::vector<std::string> Registry::Names(const std::string& after, size_t count) const {
  std::vector<std::string> names;
  const Lock lock(mutex_);
  for (auto slot = slots_.upper_bound(after); slot != slots_.end() && names.size() < count;
       ++slot) {
    names.push_back(slot->first);
  }
  return names;
}

void Registry::Enqueue(const std::string& name, Task task, bool heavy) {
  Slots::iterator slot;
  {
    const Lock lock(mutex_);
    slot = slots_.try_emplace(name).first;
    slot->second.tasks.push_back(std::move(task));
    ++task_count_;
    if (slot->second.tasks.size() > 1) return;
  }
  if (heavy) {
    resources_.pool.Post([this, slot] { RunHead(slot); });
  } else {
    RunHead(slot);
  }
}

void Registry::RunHead(Slots::iterator slot) {
  auto& [session, tasks] = slot->second;
  Task* head = nullptr;
  {
    const Lock lock(mutex_);
    head = &tasks.front();  // Appending to a deque leaves its elements in place.
  }
  if (!(*head)(session)) {
    resources_.pool.Post([this, slot] { RunHead(slot); }, kRetryDelay);
    return;
  }
  *head = nullptr;  // What it owns may call back into the registry when freed.

  const Lock lock(mutex_);
  tasks.pop_front();
  if (!tasks.empty()) {
    resources_.pool.Post([this, slot] { RunHead(slot); });
  } else if (!session) {
    slots_.erase(slot);
  }
  if (--task_count_ == 0) idle_.notify_all();
}

absl::Status Registry::Dispatch(std::unique_ptr<Session>& session, Call& call) const {
  if (!call.fault.ok()) return session ? LocateFault(call, session->state()) : call.fault;
  if (call.request.has_open()) return Open(session, call);
  if (!session) return NoSuchSession();
  if (!call.request.has_remove()) return session->Handle(call);

  session.reset();
  spdlog::info("session {} removed", Quote(call.session()));
  Reply reply;
  reply.header.mutable_remove();
  call.replier->Send(std::move(reply));
  return absl::OkStatus();
}

absl::Status Registry::Open(std::unique_ptr<Session>& session, Call& call) const {
  const v1::OpenRequest& open = call.request.open();
  if (!v1::IfExists_IsValid(open.if_exists()) || !v1::Role_IsValid(open.role())) {
    return absl::InvalidArgumentError("if_exists or role has a value that this server lacks");
  }
  const bool may_create = open.has_settings() && !open.join_only();
  if (session) {
    const bool resent = session->workers().Knows(open.worker());
    if (resent || open.if_exists() <= v1::IF_EXISTS_JOIN) {
      GS_RETURN_IF_ERROR(session->CheckJoinable(open));
      return session->Join(call);
    }
    if (open.if_exists() == v1::IF_EXISTS_ERROR) return absl::AlreadyExistsError("already exists");
    if (!may_create) return absl::InvalidArgumentError("replacing it takes settings and values");
    if (const size_t working = session->workers().CountConnected(); working > 0) {
      return WithReason(absl::FailedPreconditionError(absl::StrCat(
                            "cannot be replaced while workers are connected: it has ", working)),
                        v1::REASON_IN_USE);
    }
  }
  if (!may_create) return NoSuchSession();
  GS_ASSIGN_OR_RETURN(session, Session::Create(call, resources_));
  spdlog::info("session {} created: {} tensors, {} parameters, {}", Quote(call.session()),
               session->state().tensors().size(), session->state().parameter_count(),
               BytesText(session->state().bytes()));
  return session->Join(call);
}

}  // namespace gradserve
