// The data directory. Thread-safe, but calls about one session must come one at a time.
//
// A session's directory holds its tags, and one run: the checkpoints and log since it was last
// created or restored. A new run takes the place of the old in one rename.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/storage/journal.h"

namespace gradserve {

// Rebuilds a session as the store reads it.
struct Rebuilder {
  // Starts over from a checkpoint.
  std::function<absl::Status(CheckpointReader&)> load;
  Log::Replayer replay;
};

// Whether a call failed so late that it may yet have taken effect on disk.
bool IsInDoubt(const absl::Status& status);

class Store {
 public:
  Store(Disk disk, const std::string& root, MemoryBudget& memory)
      : disk_(disk), root_(root), sessions_(root + "/sessions"), memory_(memory) {}

  // Call first. Clears away what a crash left half done, and returns the sessions' names.
  absl::StatusOr<std::vector<std::string>> Scan();

  // Starts a session's files afresh from `checkpoint`. Its tags stay. A failure may be in doubt.
  absl::StatusOr<std::shared_ptr<Journal>> Create(Checkpoint checkpoint);

  // Rebuilds the session with nothing lost, from an older checkpoint if need be, or says why not.
  absl::StatusOr<std::shared_ptr<Journal>> Recover(const std::string& name,
                                                   const Rebuilder& rebuilder);
  // Rebuilds the latest state that is intact, whatever that loses.
  absl::Status Salvage(const std::string& name, const Rebuilder& rebuilder);

  // A failure may be in doubt.
  absl::Status Remove(const std::string& name);

  std::vector<std::string> Tags(const std::string& name);
  // Writes in the background.
  void SaveTag(const std::string& tag, Checkpoint checkpoint, Journal::Done done);
  absl::StatusOr<CheckpointReader> OpenTag(const std::string& name, const std::string& tag);
  absl::Status RemoveTag(const std::string& name, const std::string& tag);

 private:
  std::string DirectoryOf(const std::string& name) const;
  absl::StatusOr<std::string> RunOf(const std::string& name);
  absl::StatusOr<std::string> TagPath(const std::string& name, const std::string& tag);
  // Removes all but the session's tags and its newest run. Returns whether it has a run.
  absl::StatusOr<bool> Tidy(const std::string& directory);

  const Disk disk_;
  const std::string root_;
  const std::string sessions_;
  MemoryBudget& memory_;
};

}  // namespace gradserve
