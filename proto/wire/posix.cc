#include "proto/wire/posix.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <system_error>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {

absl::Status FileError(const char* verb, const std::string& path, int number) {
  const bool full = number == ENOSPC || number == EDQUOT || number == EFBIG;
  return {full ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          absl::StrCat(full ? "the disk is full: " : "", "cannot ", verb, " ", Quote(path), ": ",
                       std::generic_category().message(number))};
}

absl::StatusOr<Descriptor> Descriptor::Open(const std::string& path, int flags, mode_t mode) {
  const int number = open(path.c_str(), flags | O_CLOEXEC, mode);
  if (number < 0) return FileError("open", path);
  return Descriptor(number, path);
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

absl::StatusOr<uint64_t> Descriptor::Size() const {
  struct stat status {};
  if (fstat(number_, &status) != 0) return FileError("measure", path_);
  return status.st_size;
}

absl::Status Descriptor::Read(uint64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = pread(number_, into.data(), into.size(), static_cast<off_t>(offset));
    if (count == 0) return absl::OutOfRangeError(Quote(path_) + " is cut short");
    if (count < 0) return FileError("read", path_);
    offset += count;
    into = into.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status Descriptor::Truncate(uint64_t size) const {
  return ftruncate(number_, static_cast<off_t>(size)) == 0 ? absl::OkStatus()
                                                           : FileError("truncate", path_);
}

absl::Status Descriptor::Write(uint64_t offset,
                               std::span<const std::span<const std::byte>> parts) const {
  absl::InlinedVector<iovec, 8> vectors;
  for (const std::span<const std::byte> part : parts) {
    if (!part.empty()) vectors.push_back({const_cast<std::byte*>(part.data()), part.size()});
  }
  for (std::span<iovec> rest(vectors); !rest.empty();) {
    const ssize_t count = pwritev(number_, rest.data(), std::min<int>(rest.size(), IOV_MAX),
                                  static_cast<off_t>(offset));
    if (count < 0) return FileError("write", path_);
    offset += count;
    size_t left = count;
    for (; !rest.empty() && left >= rest[0].iov_len; rest = rest.subspan(1))
      left -= rest[0].iov_len;
    if (left != 0) rest[0] = {static_cast<char*>(rest[0].iov_base) + left, rest[0].iov_len - left};
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadSecretFile(const std::string& path) {
  // Unless it starts with a directory's name, it may be the secret itself, given in place of its
  // file.
  const std::string directory = std::filesystem::path(path).parent_path();
  if (access(path.c_str(), F_OK) != 0 && access(directory.c_str(), F_OK) != 0) {
    return absl::NotFoundError(
        "cannot open the file given for credentials, a token or TLS; expected a path, and not the "
        "contents");
  }
  GS_ASSIGN_OR_RETURN(const Descriptor file, Descriptor::Open(path, O_RDONLY));
  std::string text(1 << 20, 0);
  for (size_t size = 0; size < text.size();) {
    const ssize_t count = read(*file, &text[size], text.size() - size);
    if (count < 0) return FileError("read", path);
    if (count == 0) return text.substr(0, size);
    size += count;
  }
  return FileError("read", path, EFBIG);
}

absl::Status MakePrivateDirectory(const std::string& directory) {
  std::error_code error;
  if (!std::filesystem::create_directories(directory, error)) {
    return error ? FileError("make", directory, error.value()) : absl::OkStatus();
  }
  chmod(directory.c_str(), 0700);
  return SyncDirectory(directory + "/..");
}

absl::Status Descriptor::Replace(const std::string& path) const {
  if (fsync(number_) != 0) return FileError("sync", path_);
  if (rename(path_.c_str(), path.c_str()) != 0) return FileError("replace", path);
  return SyncDirectory(std::filesystem::absolute(path).parent_path());
}

absl::Status SyncDirectory(const std::string& directory) {
  GS_ASSIGN_OR_RETURN(const Descriptor opened, Descriptor::Open(directory, O_RDONLY | O_DIRECTORY));
  return fsync(*opened) == 0 ? absl::OkStatus() : FileError("sync", directory);
}

}  // namespace gradserve
