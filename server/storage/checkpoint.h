// One file that holds one version of a session. Not thread-safe.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "proto/wire/checksum.h"
#include "server/state/block.h"
#include "server/state/row_snapshot.h"
#include "server/storage/file_system.h"
#include "server/storage/format.pb.h"
#include "server/storage/header.h"

namespace gradserve {

struct Checkpoint {
  storage::Image image;
  std::vector<Segment> data;
  RowSnapshots tables;
};

// Fills `directory/scratch`, which may hold an older file to reuse, and renames it to `name` once
// it is on disk. Lets go of each block as it is written. Gives up if `cancelled` becomes true.
absl::Status SaveCheckpoint(FileSystem& files, const std::string& directory,
                            const std::string& scratch, const std::string& name,
                            Checkpoint checkpoint, const std::atomic<bool>* cancelled = nullptr);

class CheckpointReader {
 public:
  // Reads and checks the image.
  static absl::StatusOr<CheckpointReader> Open(FileSystem& files, const std::string& path);

  const std::string& path() const { return path_; }
  storage::Image& image() { return image_; }
  // Reads the data in order. It is arbitrary until Finish has checked it.
  absl::Status Read(std::span<float> into);
  absl::Status Finish() const;

 private:
  std::string path_;
  std::shared_ptr<File> file_;
  HeaderFields fields_{};
  storage::Image image_;
  uint64_t read_bytes_ = 0;
  RunningChecksum checksum_;
};

}  // namespace gradserve
