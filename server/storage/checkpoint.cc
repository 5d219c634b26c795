#include "server/storage/checkpoint.h"

#include "proto/wire/checksum.h"
#include "proto/wire/status.h"

namespace gradserve {
namespace {

constexpr Magic kCheckpointMagic = {'G', 'S', 'C', 'H', 'E', 'C', 'K', '\n'};
enum Field : size_t { kImageBytes, kImageChecksum, kDataBytes, kDataChecksum };

// Syncing as it goes keeps the disk's queue short for the logs of running sessions.
constexpr uint64_t kSyncEveryBytes = 32 << 20;

absl::Status Fill(File& file, Checkpoint& checkpoint, const std::atomic<bool>* cancelled) {
  const std::string image = checkpoint.image.SerializeAsString();
  const Bytes image_bytes = std::as_bytes(std::span(image));
  GS_RETURN_IF_ERROR(file.Write(kHeaderBytes, std::array{image_bytes}));
  const uint64_t start = kHeaderBytes + image.size();
  uint64_t written = 0;
  RunningChecksum checksum;
  const auto write = [&](std::span<const float> values) {
    if (cancelled != nullptr && *cancelled) return absl::UnavailableError("the session has gone");
    const Bytes bytes = std::as_bytes(values);
    checksum.Add(bytes);
    GS_RETURN_IF_ERROR(file.Write(start + written, std::array{bytes}));
    written += bytes.size();
    return written % kSyncEveryBytes < bytes.size() ? file.Sync() : absl::OkStatus();
  };
  for (Segment& segment : checkpoint.data)
    GS_RETURN_IF_ERROR(write(std::exchange(segment, {}).values));
  for (std::shared_ptr<RowSnapshot>& table : checkpoint.tables) {
    for (auto records = table->Next(); !records.empty(); records = table->Next())
      GS_RETURN_IF_ERROR(write(records));
    table.reset();
  }
  GS_RETURN_IF_ERROR(file.Truncate(start + written));
  GS_RETURN_IF_ERROR(WriteHeader(file, kCheckpointMagic,
                                 {image.size(), Checksum(image_bytes), written, checksum.value()}));
  return file.Sync();
}

}  // namespace

absl::Status SaveCheckpoint(FileSystem& files, const std::string& directory,
                            const std::string& scratch, const std::string& name,
                            Checkpoint checkpoint, const std::atomic<bool>* cancelled) {
  const std::string path = directory + "/" + scratch;
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<File> file, files.Open(path, /*create=*/true));
  absl::Status status = Fill(*file, checkpoint, cancelled);
  if (status.ok()) status = files.Rename(path, directory + "/" + name);
  if (status.ok()) return files.SyncDirectory(directory);
  files.RemoveAll(path).IgnoreError();  // The room may be what lets the log go on.
  return status;
}

absl::StatusOr<CheckpointReader> CheckpointReader::Open(FileSystem& files,
                                                        const std::string& path) {
  CheckpointReader reader;
  reader.path_ = path;
  GS_ASSIGN_OR_RETURN(reader.file_, files.Open(path, /*create=*/false));
  GS_ASSIGN_OR_RETURN(reader.fields_, ReadHeader(*reader.file_, kCheckpointMagic, path));
  GS_ASSIGN_OR_RETURN(const uint64_t size, reader.file_->Size());
  const HeaderFields& fields = reader.fields_;
  if (fields[kImageBytes] > size ||
      size - kHeaderBytes - fields[kImageBytes] != fields[kDataBytes]) {
    return Damaged(path, "its size is wrong");
  }
  std::string image(fields[kImageBytes], '\0');
  GS_RETURN_IF_ERROR(reader.file_->Read(kHeaderBytes, std::as_writable_bytes(std::span(image))));
  if (Checksum(std::as_bytes(std::span(image))) != fields[kImageChecksum] ||
      !reader.image_.ParseFromString(image)) {
    return Damaged(path, "its description fails its checksum");
  }
  return reader;
}

absl::Status CheckpointReader::Read(std::span<float> into) {
  const auto bytes = std::as_writable_bytes(into);
  GS_RETURN_IF_ERROR(file_->Read(kHeaderBytes + fields_[kImageBytes] + read_bytes_, bytes));
  checksum_.Add(bytes);
  read_bytes_ += bytes.size();
  return absl::OkStatus();
}

absl::Status CheckpointReader::Finish() const {
  return read_bytes_ == fields_[kDataBytes] && checksum_.value() == fields_[kDataChecksum]
             ? absl::OkStatus()
             : Damaged(path_, "its values fail their checksum");
}

}  // namespace gradserve
