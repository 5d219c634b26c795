// Keeps one session on disk: its log, its checkpoints, and when each is written and synced.
// The session's owner calls it; syncs and checkpoints run in the background.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/state/scheduler.h"
#include "server/storage/checkpoint.h"
#include "server/storage/log.h"

namespace gradserve {

// It outlives the journals. Syncs have their own threads, so that no checkpoint holds them up.
struct Disk {
  FileSystem& files;
  Scheduler& syncs;
  Scheduler& checkpoints;
};

// The checkpoint that holds this many changes.
std::string CheckpointName(uint64_t changes);
// The numbers that follow `prefix` in the names in a directory, highest first.
absl::StatusOr<std::vector<uint64_t>> ListNumbered(FileSystem& files, const std::string& directory,
                                                   const std::string& prefix);
inline constexpr const char* kCheckpointPrefix = "checkpoint-";

class Journal : public std::enable_shared_from_this<Journal> {
 public:
  using Done = std::function<void(const absl::Status&)>;

  // `directory` has the checkpoint of `saved`, and `log` leads from there to `changes`.
  Journal(Disk disk, std::string directory, Log log, const storage::Image& saved, uint64_t changes);

  // Call before making a change, and refuse the change if this fails.
  absl::Status Append(const storage::Record& record, const Payload& payload);

  // Calls `done` once the changes so far may be acknowledged: at once, or from another thread.
  // An error means that they were made, but are not yet safe.
  void WhenSafe(Done done);

  // When to ask again whether a checkpoint is due. A time that has passed means that one is.
  std::optional<Clock::time_point> NextCheckpoint(size_t state_bytes);
  // `checkpoint` holds every change so far. Checkpoints are written one after another.
  void StartCheckpoint(Checkpoint checkpoint, Done done);

  // When the newest checkpoint was taken, or else when this was made.
  Clock::time_point saved_at() {
    const Lock lock(mutex_);
    return saved_at_;
  }

  // For a clean stop: blocks until every change is on disk. `take` is called if that needs a
  // checkpoint.
  absl::Status Flush(const std::function<Checkpoint()>& take);
  // Blocks until the background has stopped touching the files, for good.
  void Abandon();

 private:
  using Held = std::vector<std::pair<uint64_t, Done>>;

  void ScheduleSync() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SyncIfDue();
  absl::Status Sync();
  // Returns the time of the snapshot.
  Clock::time_point BeginCheckpoint(Checkpoint& checkpoint);
  absl::Status WriteCheckpoint(Checkpoint checkpoint, Clock::time_point taken);
  absl::Status Save(Checkpoint checkpoint, uint64_t present);

  bool MustHold(uint64_t changes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Break(const absl::Status& cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReleaseHeld() ABSL_LOCKS_EXCLUDED(mutex_);

  const Disk disk_;
  const std::string directory_;
  const v1::Durability durability_;
  std::atomic<bool> abandoned_ = false;
  Mutex saving_ ABSL_ACQUIRED_BEFORE(mutex_);
  Mutex syncing_ ABSL_ACQUIRED_BEFORE(mutex_);

  Mutex mutex_;
  Log log_ ABSL_GUARDED_BY(mutex_);
  // Counts of changes: made, safe from a power cut, and in the newest checkpoint.
  uint64_t changes_ ABSL_GUARDED_BY(mutex_);
  uint64_t durable_ ABSL_GUARDED_BY(mutex_);
  uint64_t saved_ ABSL_GUARDED_BY(mutex_);
  uint64_t saved_generation_ ABSL_GUARDED_BY(mutex_);
  // The age of the oldest change that no sync has taken on, and of the oldest in the running sync.
  std::optional<Clock::time_point> unsynced_since_ ABSL_GUARDED_BY(mutex_);
  std::optional<Clock::time_point> syncing_since_ ABSL_GUARDED_BY(mutex_);
  bool sync_scheduled_ ABSL_GUARDED_BY(mutex_) = false;
  int checkpoints_running_ ABSL_GUARDED_BY(mutex_) = 0;
  Clock::time_point last_checkpoint_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point saved_at_ ABSL_GUARDED_BY(mutex_) = last_checkpoint_;
  Clock::time_point retry_at_ ABSL_GUARDED_BY(mutex_);
  uint64_t longest_log_ ABSL_GUARDED_BY(mutex_) = UINT64_MAX;
  // The log has records that a killed server had not synced. If that server's sync had failed,
  // another would succeed without writing them, so only a checkpoint makes them safe.
  bool inherited_ ABSL_GUARDED_BY(mutex_) = false;
  // Set when the disk has failed us. Changes are refused until a checkpoint has them all.
  absl::Status broken_ ABSL_GUARDED_BY(mutex_);
  Held held_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradserve
