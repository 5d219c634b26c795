#include "server/storage/file_system.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "proto/wire/posix.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {
namespace {

class PosixFile final : public File {
 public:
  explicit PosixFile(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

  absl::Status Write(uint64_t offset, std::span<const Bytes> parts) override {
    return descriptor_.Write(offset, parts);
  }

  absl::Status Read(uint64_t offset, std::span<std::byte> into) override {
    return descriptor_.Read(offset, into);
  }

  absl::StatusOr<uint64_t> Size() override { return descriptor_.Size(); }

  absl::Status Truncate(uint64_t size) override { return descriptor_.Truncate(size); }

  absl::Status Sync() override {
    return fdatasync(*descriptor_) == 0 ? absl::OkStatus() : FileError("sync", descriptor_.path());
  }

 private:
  Descriptor descriptor_;
};

class PosixFileSystem final : public FileSystem {
 public:
  explicit PosixFileSystem(Descriptor lock) : lock_(std::move(lock)) {}

  absl::StatusOr<std::shared_ptr<File>> Open(const std::string& path, bool create) override {
    GS_ASSIGN_OR_RETURN(Descriptor descriptor,
                        Descriptor::Open(path, O_RDWR | (create ? O_CREAT : 0), 0600));
    return std::make_shared<PosixFile>(std::move(descriptor));
  }

  absl::Status Rename(const std::string& from, const std::string& to) override {
    return rename(from.c_str(), to.c_str()) == 0 ? absl::OkStatus() : FileError("rename", from);
  }

  absl::Status MakeDirectory(const std::string& path) override {
    return mkdir(path.c_str(), 0700) == 0 || errno == EEXIST ? absl::OkStatus()
                                                             : FileError("make", path);
  }

  absl::Status RemoveAll(const std::string& path) override {
    std::error_code error;
    std::filesystem::remove_all(path, error);
    return error ? FileError("remove", path, error.value()) : absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& directory) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error) return FileError("list", directory, error.value());
    return names;
  }

  absl::Status SyncDirectory(const std::string& directory) override {
    return gradserve::SyncDirectory(directory);
  }

 private:
  Descriptor lock_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<FileSystem>> LockDataDirectory(const std::string& directory) {
  GS_RETURN_IF_ERROR(MakePrivateDirectory(directory));
  GS_ASSIGN_OR_RETURN(Descriptor lock,
                      Descriptor::Open(directory + "/lock", O_RDWR | O_CREAT, 0600));
  if (flock(*lock, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return FileError("lock", lock.path());
    return absl::FailedPreconditionError("another server is using " + Quote(directory) +
                                         "; stop it, or give this one another --data-dir");
  }
  return std::make_unique<PosixFileSystem>(std::move(lock));
}

}  // namespace gradserve
