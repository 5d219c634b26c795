// All file access passes through here, so that a test can fail any call and forget what was not
// synced. Everything is thread-safe. A full disk is RESOURCE_EXHAUSTED.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace gradserve {

using Bytes = std::span<const std::byte>;

class File {
 public:
  virtual ~File() = default;

  // Writes the parts one after another. A failure may leave some of them written.
  virtual absl::Status Write(uint64_t offset, std::span<const Bytes> parts) = 0;
  // OUT_OF_RANGE if the file ends first.
  virtual absl::Status Read(uint64_t offset, std::span<std::byte> into) = 0;
  virtual absl::StatusOr<uint64_t> Size() = 0;
  virtual absl::Status Truncate(uint64_t size) = 0;
  // After a failure, what was written before may never reach the disk, even by a later Sync.
  virtual absl::Status Sync() = 0;
};

// A name that was made, changed or removed survives a power cut once its directory is synced.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  virtual absl::StatusOr<std::shared_ptr<File>> Open(const std::string& path, bool create) = 0;
  virtual absl::Status Rename(const std::string& from, const std::string& to) = 0;
  // These two succeed if there is nothing to do.
  virtual absl::Status MakeDirectory(const std::string& path) = 0;
  virtual absl::Status RemoveAll(const std::string& path) = 0;
  virtual absl::StatusOr<std::vector<std::string>> List(const std::string& directory) = 0;
  virtual absl::Status SyncDirectory(const std::string& directory) = 0;
};

// The real file system, with `directory` made and locked against other servers while it lives.
absl::StatusOr<std::unique_ptr<FileSystem>> LockDataDirectory(const std::string& directory);

}  // namespace gradserve
