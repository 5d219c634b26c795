// The file calls that both the server's store and the client's exports make.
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

// An open file, closed on destruction.
class Descriptor {
 public:
  static absl::StatusOr<Descriptor> Open(const std::string& path, int flags, mode_t mode = 0);
  Descriptor(Descriptor&& other) noexcept
      : number_(std::exchange(other.number_, -1)), path_(std::move(other.path_)) {}
  ~Descriptor();

  int operator*() const { return number_; }
  const std::string& path() const { return path_; }

  absl::StatusOr<uint64_t> Size() const;
  absl::Status Write(uint64_t offset, std::span<const std::span<const std::byte>> parts) const;
  // Puts it in the place of `path`, whole or not at all, and on disk.
  absl::Status Replace(const std::string& path) const;

 private:
  Descriptor(int number, std::string path) : number_(number), path_(std::move(path)) {}

  int number_;
  std::string path_;
};

absl::StatusOr<std::string> ReadSecretFile(const std::string& path);

// Makes it, for its owner alone, unless it exists.
absl::Status MakePrivateDirectory(const std::string& directory);
absl::Status SyncDirectory(const std::string& directory);

}  // namespace gradserve
