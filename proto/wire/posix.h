// The file calls that both ends make.
#pragma once

#include <sys/types.h>

#include <cerrno>
#include <cstddef>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace gradserve {

// "cannot <verb> <path>: <cause>". A full disk is RESOURCE_EXHAUSTED.
absl::Status FileError(const char* verb, const std::string& path, int number = errno);

// An open file, closed on destruction. It keeps no position, so threads may share it.
class Descriptor {
 public:
  static absl::StatusOr<Descriptor> Open(const std::string& path, int flags, mode_t mode = 0);
  Descriptor(Descriptor&& other) noexcept
      : number_(std::exchange(other.number_, -1)), path_(std::move(other.path_)) {}
  ~Descriptor();

  int operator*() const { return number_; }
  const std::string& path() const { return path_; }

  absl::StatusOr<uint64_t> Size() const;
  // OUT_OF_RANGE if the file ends first.
  absl::Status Read(uint64_t offset, std::span<std::byte> into) const;
  absl::Status Write(uint64_t offset, std::span<const std::span<const std::byte>> parts) const;
  absl::Status Truncate(uint64_t size) const;
  // Puts it in the place of `path`, whole or not at all, and on disk.
  absl::Status Replace(const std::string& path) const;

 private:
  Descriptor(int number, std::string path) : number_(number), path_(std::move(path)) {}

  int number_;
  std::string path_;
};

// Of up to 1 MiB. Its errors do not repeat a `path` that may be the secret itself.
absl::StatusOr<std::string> ReadSecretFile(const std::string& path);

// Makes it, for its owner alone, unless it exists.
absl::Status MakePrivateDirectory(const std::string& directory);
absl::Status SyncDirectory(const std::string& directory);

}  // namespace gradserve
