#include "server/storage/journal.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "proto/wire/status.h"

namespace gradserve {
namespace {

using std::chrono::milliseconds;

// With the default durability a change is synced this long after it is made. If one is older than
// kLongestUnsynced, replies wait for the disk.
constexpr milliseconds kSyncDelay{500};
constexpr milliseconds kLongestUnsynced{1000};
constexpr milliseconds kUnloggedPeriod{60'000};
constexpr milliseconds kRetryPeriod{1000};
// A busy session lets its log grow for this long, so that checkpoints take little of its time.
constexpr milliseconds kShortestCheckpointGap{250};

// The sizes at which the log calls for a checkpoint: after the gap, and at once.
uint64_t UsualLog(uint64_t state) { return std::max<uint64_t>(2 * state, 1 << 20); }
uint64_t BusyLog(uint64_t state) {
  return std::max(16 * state, std::clamp<uint64_t>(1024 * state, 1 << 20, 64 << 20));
}

}  // namespace

std::string CheckpointName(uint64_t changes) { return absl::StrCat(kCheckpointPrefix, changes); }

absl::StatusOr<std::vector<uint64_t>> ListNumbered(FileSystem& files, const std::string& directory,
                                                   const std::string& prefix) {
  GS_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(directory));
  std::vector<uint64_t> numbers;
  for (const std::string& name : names) {
    uint64_t number = 0;
    if (name.starts_with(prefix) && absl::SimpleAtoi(name.substr(prefix.size()), &number)) {
      numbers.push_back(number);
    }
  }
  std::ranges::sort(numbers, std::greater());
  return numbers;
}

Journal::Journal(Disk disk, std::string directory, Log log, const storage::Image& saved,
                 uint64_t changes)
    : disk_(disk),
      directory_(std::move(directory)),
      durability_(saved.settings().durability()),
      log_(std::move(log)),
      changes_(changes),
      durable_(changes),
      saved_(saved.epoch().changes()),
      saved_generation_(saved.log().generation()),
      last_checkpoint_(disk.syncs.Now()) {
  log_.DistrustHeader();
  if (changes_ > saved_ && !log_.UnsyncedSince(saved_generation_).empty()) {
    inherited_ = true;
    durable_ = saved_;
    unsynced_since_ = last_checkpoint_;
  }
}

absl::Status Journal::Append(const storage::Record& record, const Payload& payload) {
  const Lock lock(mutex_);
  GS_RETURN_IF_ERROR(broken_);
  if (durability_ != v1::DURABILITY_CHECKPOINT) {
    GS_RETURN_IF_ERROR(log_.Append(record, payload));
    if (!unsynced_since_) unsynced_since_ = disk_.syncs.Now();
    ScheduleSync();
  }
  ++changes_;
  return absl::OkStatus();
}

void Journal::WhenSafe(Done done) {
  absl::Status status;
  {
    const Lock lock(mutex_);
    if (broken_.ok() && MustHold(changes_)) {
      held_.emplace_back(changes_, std::move(done));
      return;
    }
    if (durable_ < changes_) status = broken_;
  }
  done(status);
}

bool Journal::MustHold(uint64_t changes) const {
  // The log must not outrun the checkpoint that will let it be overwritten.
  if (checkpoints_running_ > 0 && log_.position().offset() > longest_log_) return true;
  if (changes <= durable_ || durability_ == v1::DURABILITY_CHECKPOINT) return false;
  if (durability_ == v1::DURABILITY_FSYNC) return true;
  const auto oldest = syncing_since_ ? syncing_since_ : unsynced_since_;
  return oldest && disk_.syncs.Now() - *oldest > kLongestUnsynced;
}

void Journal::ReleaseHeld() {
  Held released;
  absl::Status status;
  {
    const Lock lock(mutex_);
    status = broken_;
    const auto still_held =
        std::ranges::find_if(held_, [this](const auto& held) ABSL_NO_THREAD_SAFETY_ANALYSIS {
          return broken_.ok() && MustHold(held.first);
        });
    released.assign(std::make_move_iterator(held_.begin()), std::make_move_iterator(still_held));
    held_.erase(held_.begin(), still_held);
  }
  for (const auto& [changes, done] : released) done(status);
}

void Journal::Break(const absl::Status& cause) {
  if (broken_.ok() && !abandoned_) {
    spdlog::error("{}; changes are refused until a checkpoint succeeds",
                  std::string(cause.message()));
  }
  broken_ = cause;
}

void Journal::ScheduleSync() {
  if (!unsynced_since_ || inherited_ || !broken_.ok() || std::exchange(sync_scheduled_, true))
    return;
  const Clock::duration delay = durability_ == v1::DURABILITY_FSYNC
                                    ? Clock::duration::zero()
                                    : *unsynced_since_ + kSyncDelay - disk_.syncs.Now();
  disk_.syncs.Post(
      [weak = weak_from_this()] {
        if (const auto self = weak.lock()) self->SyncIfDue();
      },
      delay);
}

void Journal::SyncIfDue() {
  bool due = false;
  {
    // A checkpoint may have made the older changes safe, and then the log need never be synced.
    const Lock lock(mutex_);
    due = unsynced_since_ && (durability_ == v1::DURABILITY_FSYNC ||
                              disk_.syncs.Now() >= *unsynced_since_ + kSyncDelay);
  }
  if (due) Sync().IgnoreError();
  const Lock lock(mutex_);
  sync_scheduled_ = false;
  ScheduleSync();
}

absl::Status Journal::Sync() {
  absl::Status status;
  {
    const Lock one_at_a_time(syncing_);
    std::vector<Log::Unsynced> parts;
    uint64_t changes = 0;
    {
      const Lock lock(mutex_);
      GS_RETURN_IF_ERROR(broken_);
      if (inherited_) return absl::FailedPreconditionError("the log needs a checkpoint");
      parts = log_.UnsyncedSince(saved_generation_);
      changes = changes_;
      syncing_since_ = std::exchange(unsynced_since_, std::nullopt);
    }
    for (const Log::Unsynced& part : parts) {
      if (status.ok()) status = part.file->Sync();
    }
    const Lock lock(mutex_);
    for (const Log::Unsynced& part : parts) {
      if (status.ok()) status = log_.MarkSynced(part);
    }
    syncing_since_.reset();
    if (status.ok()) {
      durable_ = std::max(durable_, changes);
    } else {
      Break(status);
    }
  }
  ReleaseHeld();
  return status;
}

std::optional<Clock::time_point> Journal::NextCheckpoint(size_t state_bytes) {
  const Lock lock(mutex_);
  ScheduleSync();
  longest_log_ = 2 * BusyLog(state_bytes);
  const Clock::time_point now = disk_.syncs.Now();
  // Work in the background may yet fail.
  const Clock::time_point look_again = now + kRetryPeriod;
  if (checkpoints_running_ > 0) return look_again;

  std::optional<Clock::time_point> due;
  const uint64_t log_bytes = log_.position().offset();
  if (inherited_ || !broken_.ok() || log_bytes > BusyLog(state_bytes)) {
    due = Clock::time_point();
  } else if (changes_ == saved_) {
    return std::nullopt;
  } else if (durability_ == v1::DURABILITY_CHECKPOINT) {
    due = last_checkpoint_ + kUnloggedPeriod;
  } else if (log_bytes > UsualLog(state_bytes)) {
    due = last_checkpoint_ + kShortestCheckpointGap;
  }
  if (due) return std::max(*due, retry_at_);
  return durable_ < changes_ ? std::optional(look_again) : std::nullopt;
}

Clock::time_point Journal::BeginCheckpoint(Checkpoint& checkpoint) {
  const Lock lock(mutex_);
  const storage::LogPosition& position = log_.position();
  // The other file may be overwritten only if the newest checkpoint does not need it.
  if (saved_generation_ == position.generation() && position.offset() > kHeaderBytes) log_.Roll();
  *checkpoint.image.mutable_log() = position;
  ++checkpoints_running_;
  return last_checkpoint_ = disk_.syncs.Now();
}

void Journal::StartCheckpoint(Checkpoint checkpoint, Done done) {
  const Clock::time_point taken = BeginCheckpoint(checkpoint);
  disk_.checkpoints.Post(
      [self = shared_from_this(), checkpoint = std::make_shared<Checkpoint>(std::move(checkpoint)),
       taken,
       done = std::move(done)] { done(self->WriteCheckpoint(std::move(*checkpoint), taken)); },
      {});
}

absl::Status Journal::WriteCheckpoint(Checkpoint checkpoint, Clock::time_point taken) {
  const uint64_t changes = checkpoint.image.epoch().changes();
  const uint64_t generation = checkpoint.image.log().generation();
  absl::Status status;
  {
    const Lock one_at_a_time(saving_);
    uint64_t present = 0;
    {
      const Lock lock(mutex_);
      present = saved_;
    }
    if (changes > present) status = Save(std::move(checkpoint), present);

    const Lock lock(mutex_);
    --checkpoints_running_;
    if (!status.ok()) {
      retry_at_ = disk_.syncs.Now() + kRetryPeriod;
      if (inherited_ || durability_ == v1::DURABILITY_CHECKPOINT) Break(status);
      if (broken_.ok() && !abandoned_) spdlog::warn("{}", std::string(status.message()));
    } else if (changes > present) {
      inherited_ = false;
      saved_ = changes;
      saved_at_ = taken;
      saved_generation_ = generation;
      durable_ = std::max(durable_, changes);
      for (auto* since : {&unsynced_since_, &syncing_since_}) {
        if (*since) *since = std::max(**since, taken);
      }
    }
    if (saved_ == changes_) unsynced_since_.reset();
    if (saved_ == changes_ && !std::exchange(broken_, {}).ok()) log_.DistrustHeader();
    ScheduleSync();
  }
  ReleaseHeld();
  return status;
}

absl::Status Journal::Save(Checkpoint checkpoint, uint64_t present) {
  if (abandoned_) return absl::UnavailableError("the session has gone");
  constexpr const char* kScratch = "partial";
  GS_ASSIGN_OR_RETURN(const std::vector<uint64_t> numbers,
                      ListNumbered(disk_.files, directory_, kCheckpointPrefix));
  for (const uint64_t number : numbers) {
    if (number == present) continue;
    GS_RETURN_IF_ERROR(
        disk_.files.Rename(directory_ + "/" + CheckpointName(number), directory_ + "/" + kScratch));
  }
  const std::string name = CheckpointName(checkpoint.image.epoch().changes());
  return SaveCheckpoint(disk_.files, directory_, kScratch, name, std::move(checkpoint),
                        &abandoned_);
}

absl::Status Journal::Flush(const std::function<Checkpoint()>& take) {
  if (durability_ != v1::DURABILITY_CHECKPOINT && Sync().ok()) return absl::OkStatus();
  Checkpoint checkpoint = take();
  const Clock::time_point taken = BeginCheckpoint(checkpoint);
  return WriteCheckpoint(std::move(checkpoint), taken);
}

void Journal::Abandon() {
  abandoned_ = true;
  {
    const Lock saving(saving_);
    const Lock syncing(syncing_);
    const Lock lock(mutex_);
    Break(absl::UnavailableError("the session has gone"));
  }
  ReleaseHeld();
}

}  // namespace gradserve
