#include "server/session/pacer.h"

#include <spdlog/spdlog.h>

#include "absl/strings/str_cat.h"
#include "proto/wire/options.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"
#include "server/session/policy.h"

namespace gradserve {
namespace {

constexpr std::chrono::milliseconds kMemoryRetry{5};

storage::Record RecordOf(const v1::StepRequest& step) {
  storage::Record record;
  v1::StepRequest& kept = *record.mutable_step();
  *kept.mutable_tensor_ids() = step.tensor_ids();
  *kept.mutable_gradients() = step.gradients();
  *kept.mutable_rows() = step.rows();
  if (step.has_set()) *kept.mutable_set() = step.set();
  if (step.has_loss()) kept.set_loss(step.loss());
  if (step.has_weight()) kept.set_weight(step.weight());
  if (step.has_gradient_norm()) kept.set_gradient_norm(step.gradient_norm());
  AddContributor(step.identity(), record);
  return record;
}

}  // namespace

void Pacer::Start(Clock::time_point now) {
  round_began_ = now;
  for (auto& [id, worker] : model_.workers().all()) worker.heard_at = now;
}

absl::Status Pacer::Push(Call& call, Worker* worker, Clock::time_point now) {
  const v1::StepRequest& step = call.request.step();
  const std::string& id = step.identity().worker();
  GS_ASSIGN_OR_RETURN(Selection selection,
                      Selection::Make(step.reply(), model_, call.max_reply_bytes));
  Waiter waiter{step.identity(), std::move(selection), call.replier, v1::OUTCOME_APPLIED, now};
  if (step.skip()) waiter.outcome = v1::OUTCOME_SKIPPED;
  if (worker != nullptr) {
    if (worker->sequence == step.identity().sequence()) waiter.outcome = v1::OUTCOME_REPEATED;
    worker->hung = false;
    GS_RETURN_IF_ERROR(Rejoin(id));
  } else if (IsPaced(model_.mode())) {
    return absl::InvalidArgumentError(
        "waits for its workers, so a step needs an identity from Open");
  }

  if (const auto earlier = waiting_.find(id); earlier != waiting_.end()) {
    // The same push on a new stream, or a new push whose sender gave up on the last.
    const Waiter& first = earlier->second;
    const bool resent = first.identity.sequence() == step.identity().sequence();
    if (first.identity.sequence() > step.identity().sequence() ||
        (call.connection != kNoConnection && call.connection < worker->connection)) {
      return absl::UnavailableError("a later call from this worker is waiting");
    }
    waiter.outcome = resent ? first.outcome : v1::OUTCOME_DROPPED;
    waiter.since = first.since;
    dropped_ += resent ? 0 : 1;
    Refuse(*first.replier, model_.name(), absl::UnavailableError("a later call took over"));
    earlier->second = std::move(waiter);
    return absl::OkStatus();
  }
  return model_.mode().has_sync() ? PushToRound(call, std::move(waiter))
                                  : PushAlone(call, worker, std::move(waiter));
}

absl::Status Pacer::PushAlone(Call& call, Worker* worker, Waiter waiter) {
  const v1::StepRequest& step = call.request.step();
  const v1::Mode& mode = model_.mode();
  const std::string& id = step.identity().worker();
  const uint64_t version = model_.version();
  const uint64_t staleness = step.has_based_on() ? version - std::min(version, step.based_on()) : 0;
  const auto ahead = [&] {
    return mode.has_stale() &&
           IsAhead(mode.stale(), worker->clock, *model_.workers().SlowestClock());
  };

  DenseUpdate update;
  if (waiter.outcome == v1::OUTCOME_APPLIED) {
    if (worker != nullptr) worker->staleness = staleness;
    const bool outdated = outdated_.erase(id) != 0 && staleness > 0;
    if (outdated || ahead() || IsTooStale(mode.asynchronous(), staleness)) {
      waiter.outcome = v1::OUTCOME_DROPPED;
      ++dropped_;
    } else {
      storage::Record record = RecordOf(step);
      GS_ASSIGN_OR_RETURN(update, ledger_.Commit(record, call.payload));
    }
  } else if (waiter.outcome == v1::OUTCOME_SKIPPED) {
    Excuse(step, waiter.since);
  }
  // Shards that a worker joined at different moments would otherwise each wait for the other's
  // leader.
  if (mode.has_stale() && step.has_clock())
    worker->clock = std::max(worker->clock, std::min(step.clock(), kMaxSteps) + 1);
  const bool wait = ahead() && !(step.skip() && step.reply().none());
  // The update runs even if its reply waits.
  ledger_.Answer(wait ? std::span<Waiter>() : std::span(&waiter, 1), std::move(update),
                 &call.payload);
  if (wait) waiting_.emplace(id, std::move(waiter));
  return absl::OkStatus();
}

absl::Status Pacer::PushToRound(Call& call, Waiter waiter) {
  const v1::StepRequest& step = call.request.step();
  const std::string& id = step.identity().worker();
  const Clock::time_point now = waiter.since;
  if (sum_.finished() && !CloseRound(now))
    return absl::AbortedError("its round is waiting for memory");

  const bool late = IsLate(step);
  if (late && waiter.outcome == v1::OUTCOME_APPLIED) {
    waiter.outcome = v1::OUTCOME_DROPPED;
    ++dropped_;
  }
  if (waiter.outcome == v1::OUTCOME_APPLIED) {
    std::optional<Groups> groups;
    GS_ASSIGN_OR_RETURN(const StepChange change, model_.CheckStep(step, call.payload, groups));
    GS_RETURN_IF_ERROR(sum_.Fold(step, change, call.payload, model_.state()));
    if (sum_.pushes() == model_.mode().sync().quorum()) quorum_reached_ = now;
  }
  call.payload = {};
  const bool in_round = !late && waiter.outcome != v1::OUTCOME_REPEATED;
  if (in_round) Arrive(id, now);
  if (in_round && !(step.skip() && step.reply().none())) {
    waiting_.emplace(id, std::move(waiter));
  } else {
    ledger_.Answer({&waiter, 1});
  }
  return absl::OkStatus();
}

void Pacer::Arrive(const std::string& id, Clock::time_point now) {
  if (arrived_.empty()) first_arrival_ = now;
  arrived_.insert(id);
}

void Pacer::Excuse(const v1::StepRequest& step, Clock::time_point now) {
  const std::string& id = step.identity().worker();
  Worker* worker = model_.workers().Find(id);
  if (worker == nullptr || !worker->member) return;
  const v1::Mode& mode = model_.mode();
  if (mode.has_sync() && !IsLate(step)) Arrive(id, now);
  if (mode.has_stale() && !IsAhead(mode.stale(), worker->clock, *model_.workers().SlowestClock())) {
    ++worker->clock;
  }
}

absl::Status Pacer::Rejoin(const std::string& id) {
  const Worker& worker = *model_.workers().Find(id);
  if (worker.member || worker.hung || !IsPaced(model_.mode())) return absl::OkStatus();
  const uint64_t clock = worker.clock;
  storage::Record record;
  record.mutable_join()->set_worker(id);
  GS_RETURN_IF_ERROR(ledger_.Commit(record).status());
  if (model_.mode().has_stale() && worker.clock > clock) outdated_.insert(id);
  return absl::OkStatus();
}

void Pacer::Leave(const std::string& id) {
  outdated_.erase(id);
  Worker* worker = model_.workers().Find(id);
  if (worker == nullptr || !worker->member || !IsPaced(model_.mode())) return;
  storage::Record record;
  record.set_leave(id);
  // With the disk full, a restart merely waits one lease for it.
  if (!ledger_.Commit(record).ok()) worker->member = false;
}

void Pacer::SetAside(const std::string& id) {
  if (Worker* worker = model_.workers().Find(id)) worker->hung = true;
  Leave(id);
}

std::optional<Clock::time_point> Pacer::Advance(Clock::time_point now) {
  if (!IsPaced(model_.mode())) return std::nullopt;
  const Wake lease = ExpireLeases(now);
  const Wake wait = model_.mode().has_sync() ? AdvanceRound(now) : AdvanceStale(now);
  return Earliest(lease, wait);
}

// A stream is watched by the transport's pings, and a waiting call is alive by definition.
Pacer::Wake Pacer::ExpireLeases(Clock::time_point now) {
  Wake wake;
  for (auto& [id, worker] : model_.workers().all()) {
    if (!worker.member || worker.connection != kNoConnection) continue;
    if (waiting_.contains(id)) worker.heard_at = now;
    const Clock::time_point expiry = worker.heard_at + ledger_.resources().lease;
    if (now < expiry) {
      wake = Earliest(wake, expiry);
    } else {
      spdlog::warn("session {}: the lease of worker {} ran out", Quote(model_.name()), Quote(id));
      Leave(id);
    }
  }
  return wake;
}

uint64_t Pacer::LeadingClock(Clock::time_point since) const {
  uint64_t leading = 0;
  for (const auto& [id, waiter] : waiting_) {
    const Worker* worker = waiter.since <= since ? model_.workers().Find(id) : nullptr;
    if (worker != nullptr) leading = std::max(leading, worker->clock);
  }
  return leading;
}

bool Pacer::HoldsUp(const std::string& id, const Worker& worker, uint64_t leading_clock) const {
  if (!worker.member) return false;
  if (model_.mode().has_sync()) return !arrived_.empty() && !arrived_.contains(id);
  return IsAhead(model_.mode().stale(), leading_clock, worker.clock);
}

void Pacer::MarkAwaited(v1::SessionInfo& info) const {
  const uint64_t leading = LeadingClock(Clock::time_point::max());
  for (v1::WorkerInfo& worker : *info.mutable_workers())
    worker.set_awaited(HoldsUp(worker.id(), *model_.workers().Find(worker.id()), leading));
}

Pacer::Wake Pacer::AdvanceRound(Clock::time_point now) {
  using Action = RoundDecision::Action;
  if (!sum_.finished()) sum_.Reserve(model_.state()).IgnoreError();
  if (arrived_.empty()) return std::nullopt;
  const v1::Sync& sync = model_.mode().sync();
  const bool held_up = std::ranges::any_of(model_.workers().all(), [&](const auto& entry) {
    return HoldsUp(entry.first, entry.second);
  });
  const uint64_t joins = model_.workers().joins();
  const RoundDecision decision =
      DecideRound(sync, {joins, held_up, round_began_, first_arrival_, quorum_reached_}, now);
  if (decision.action == Action::kWait && !sum_.finished()) return decision.until;
  if (decision.action == Action::kGiveUp) {
    Dismiss(absl::DeadlineExceededError(
        absl::StrCat("its first round waited ", sync.timeout(), " s for ", sync.workers(),
                     " workers, but only ", joins, " joined; start the others, or lower workers")));
    return std::nullopt;
  }
  if (decision.action == Action::kCloseWithoutHung) DropHung();
  return CloseRound(now) ? std::nullopt : Wake(now + kMemoryRetry);
}

bool Pacer::CloseRound(Clock::time_point now) {
  absl::StatusOr<DenseUpdate> update = DenseUpdate();
  if (sum_.pushes() > 0) update = ledger_.Commit(sum_.Finish(model_), sum_.mean());
  const Clock::time_point give_up =
      first_arrival_ + 2 * FromSeconds(model_.mode().sync().timeout());
  if (absl::IsAborted(update.status()) && now < give_up) return false;
  if (update.ok()) {
    std::vector<Waiter> waiters;
    for (auto& [id, waiter] : std::exchange(waiting_, {})) waiters.push_back(std::move(waiter));
    Release(waiters, *std::move(update), now);
  } else {
    const absl::Status& cause = update.status();
    Dismiss(absl::IsAborted(cause) ? absl::ResourceExhaustedError(cause.message()) : cause);
  }
  ResetRound();
  round_began_ = now;
  return true;
}

Pacer::Wake Pacer::AdvanceStale(Clock::time_point now) {
  const v1::Stale& stale = model_.mode().stale();
  Wake wake;
  if (const uint64_t overdue = LeadingClock(now - FromSeconds(stale.timeout())); overdue != 0)
    DropHung(overdue);
  const std::optional<uint64_t> slowest = model_.workers().SlowestClock();
  std::vector<Waiter> free;
  for (auto entry = waiting_.begin(); entry != waiting_.end();) {
    const Worker* worker = model_.workers().Find(entry->first);
    if (worker != nullptr && slowest && IsAhead(stale, worker->clock, *slowest)) {
      wake = Earliest(wake, entry++->second.since + FromSeconds(stale.timeout()));
    } else {
      free.push_back(std::move(waiting_.extract(entry++).mapped()));
    }
  }
  if (!free.empty()) Release(free, {}, now);
  return wake;
}

void Pacer::DropHung(uint64_t leading_clock) {
  for (auto& [id, worker] : model_.workers().all()) {
    if (!HoldsUp(id, worker, leading_clock)) continue;
    spdlog::warn("session {}: going on without worker {}, which is alive but has not pushed",
                 Quote(model_.name()), Quote(id));
    missing_.push_back(id);
    SetAside(id);
  }
}

void Pacer::Release(std::span<Waiter> waiters, DenseUpdate update, Clock::time_point now) {
  for (const Waiter& waiter : waiters) {
    if (Worker* worker = model_.workers().Find(waiter.identity.worker())) worker->heard_at = now;
  }
  ledger_.Answer(waiters, std::move(update), nullptr, std::exchange(missing_, {}));
}

void Pacer::Dismiss(const absl::Status& error) {
  for (const auto& [id, waiter] : std::exchange(waiting_, {})) {
    Refuse(*waiter.replier, model_.name(), error);
  }
  ResetRound();
}

void Pacer::ResetRound() {
  sum_.Clear();
  arrived_.clear();
  quorum_reached_.reset();
}

}  // namespace gradserve
