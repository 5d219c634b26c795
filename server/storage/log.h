// A session's write-ahead log. Not thread-safe.
//
// Generations of the log take turns in two files, because overwriting a file is many times faster
// than growing one. Each record's checksum is seeded with the one before, so what is left over
// from an older generation, or from before a crash, never reads as a record.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/state/payload.h"
#include "server/storage/file_system.h"
#include "server/storage/format.pb.h"

namespace gradserve {

class Log {
 public:
  using Replayer = std::function<absl::Status(const storage::Record&, const Payload&)>;

  // Records that a Sync of `file` will make safe.
  struct Unsynced {
    std::shared_ptr<File> file;
    uint64_t generation;
    uint64_t end;
  };

  // Makes the files of an empty log, and returns its start. The caller syncs the directory.
  static absl::StatusOr<storage::LogPosition> Create(FileSystem& files,
                                                     const std::string& directory);

  // Passes on the records from `start`, and returns the log, ready to append. It writes nothing.
  // A torn tail ends the log. Damage to what was synced is an error.
  static absl::StatusOr<Log> Replay(FileSystem& files, const std::string& directory,
                                    const storage::LogPosition& start, MemoryBudget& memory,
                                    const Replayer& replay);

  // On failure the log is as it was.
  absl::Status Append(const storage::Record& record, const Payload& payload);

  // Starts the next generation, which overwrites the one before the present one.
  void Roll();

  // In the order in which they must be synced.
  std::vector<Unsynced> UnsyncedSince(uint64_t generation) const;
  // Notes in the file that damage before `synced.end` is not a torn tail.
  absl::Status MarkSynced(const Unsynced& synced);
  // After a failed sync, the header cannot be trusted to reach the disk.
  void DistrustHeader() { current().has_header = false; }

  const storage::LogPosition& position() const { return position_; }

 private:
  struct Part {
    std::string path;
    std::shared_ptr<File> file;
    uint64_t generation = 0;
    uint64_t first_chain = 0;
    uint64_t synced = 0;
    uint64_t end = 0;
    bool has_header = true;

    absl::Status WriteHeader();
  };

  Part& current() { return parts_[position_.generation() % 2]; }
  absl::Status ReplayGeneration(MemoryBudget& memory, const Replayer& replay);
  void StartGeneration();

  std::array<Part, 2> parts_;
  storage::LogPosition position_;
  std::string serialized_;
  std::vector<Bytes> pieces_;
};

}  // namespace gradserve
