#include "server/session/workers.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/wire/status.h"
#include "server/session/limits.h"

namespace gradserve {

void Workers::Load(const storage::Image& image) {
  for (const storage::Image::Worker& saved : image.workers()) {
    workers_[saved.id()] = {saved.sequence(), saved.clock(), saved.member()};
  }
  joins_ = image.joins();
}

void Workers::Save(storage::Image& image) const {
  for (const auto& [id, worker] : workers_) {
    storage::Image::Worker& saved = *image.add_workers();
    saved.set_id(id);
    saved.set_sequence(worker.sequence);
    saved.set_clock(worker.clock);
    saved.set_member(worker.member);
  }
  image.set_joins(joins_);
}

Worker* Workers::Find(const std::string& id) {
  const auto found = workers_.find(id);
  return found != workers_.end() ? &found->second : nullptr;
}

size_t Workers::CountConnected() const {
  return std::ranges::count_if(
      workers_, [](const auto& entry) { return entry.second.connection != kNoConnection; });
}

std::optional<uint64_t> Workers::SlowestClock() const {
  std::optional<uint64_t> slowest;
  for (const auto& [id, worker] : workers_) {
    if (worker.member) slowest = std::min(slowest.value_or(UINT64_MAX), worker.clock);
  }
  return slowest;
}

absl::StatusOr<storage::Record::Join> Workers::PlanJoin(const std::string& id) const {
  GS_RETURN_IF_ERROR(CheckName("worker", id));
  storage::Record::Join join;
  join.set_worker(id);
  if (workers_.size() < kMaxWorkers) return join;
  const auto idlest = std::ranges::min_element(workers_, {}, [](const auto& entry) {
    return std::pair(entry.second.connection != kNoConnection, entry.second.heard_at);
  });
  if (idlest->second.connection != kNoConnection) {
    return absl::ResourceExhaustedError(
        absl::StrCat("already has ", kMaxWorkers, " connected workers, which is the limit"));
  }
  join.set_evicted(idlest->first);
  return join;
}

void Workers::Join(const storage::Record::Join& join) {
  workers_.erase(join.evicted());
  const std::optional<uint64_t> slowest = SlowestClock();
  const auto [entry, is_new] = workers_.try_emplace(join.worker());
  if (is_new) ++joins_;
  // Level with the slowest: it neither holds the others back, nor has steps to catch up on.
  if (!entry->second.member && slowest) entry->second.clock = *slowest;
  entry->second.member = true;
}

void Workers::Restart(const std::string& first) {
  joins_ = workers_.contains(first) ? 1 : 0;
  for (auto& [id, worker] : workers_) {
    worker.clock = 0;
    worker.member = id == first;
  }
}

void AddContributor(const v1::Identity& identity, storage::Record& record) {
  if (identity.worker().empty()) return;
  v1::Identity& contributor = *record.add_contributors();
  contributor.set_worker(identity.worker());
  contributor.set_sequence(identity.sequence());
}

}  // namespace gradserve
