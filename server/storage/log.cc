#include "server/storage/log.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/wire/checksum.h"
#include "proto/wire/random_id.h"
#include "proto/wire/status.h"
#include "server/storage/header.h"

namespace gradserve {
namespace {

constexpr Magic kLogMagic = {'G', 'S', 'W', 'A', 'L', 'O', 'G', '\n'};

// Precedes each record.
struct Frame {
  uint64_t record_bytes = 0;
  uint64_t payload_bytes = 0;
  uint64_t body_checksum = 0;
  uint64_t checksum = 0;

  uint64_t Expected(uint64_t chain) const {
    return Checksum(BytesOf(*this).first(offsetof(Frame, checksum)), chain);
  }
};

std::string PathOf(const std::string& directory, size_t index) {
  return absl::StrCat(directory, "/log-", index);
}

uint64_t BodyChecksum(Bytes record, const Payload& payload) {
  uint64_t checksum = Checksum(record);
  ForEachPart({0, payload.count()}, [&](Range part) {
    checksum = Checksum(std::as_bytes(payload.View(part)), checksum);
  });
  return checksum;
}

// Reads a file in order, with one system call for many small records.
class Scanner {
 public:
  Scanner(File& file, uint64_t offset, uint64_t size)
      : file_(file), offset_(offset), left_(size - std::min(size, offset)) {}

  uint64_t left() const { return left_; }

  // Passes the next `count` bytes, which must be left, to `take` in pieces.
  absl::Status Read(uint64_t count, const auto& take) {
    while (count > 0) {
      if (buffered_.empty()) {
        buffer_.resize(std::min<uint64_t>(left_, 256 << 10));
        GS_RETURN_IF_ERROR(file_.Read(offset_, buffer_));
        offset_ += buffer_.size();
        buffered_ = buffer_;
      }
      const Bytes piece = buffered_.first(std::min<uint64_t>(count, buffered_.size()));
      take(piece);
      buffered_ = buffered_.subspan(piece.size());
      count -= piece.size();
      left_ -= piece.size();
    }
    return absl::OkStatus();
  }

  absl::Status ReadInto(std::span<std::byte> into) {
    std::byte* next = into.data();
    return Read(into.size(), [&](Bytes piece) { next = std::ranges::copy(piece, next).out; });
  }

 private:
  File& file_;
  uint64_t offset_;
  uint64_t left_;
  std::vector<std::byte> buffer_;
  Bytes buffered_;
};

}  // namespace

absl::Status Log::Part::WriteHeader() {
  GS_RETURN_IF_ERROR(
      gradserve::WriteHeader(*file, kLogMagic, {generation, first_chain, synced, 0}));
  has_header = true;
  return absl::OkStatus();
}

absl::StatusOr<storage::LogPosition> Log::Create(FileSystem& files, const std::string& directory) {
  for (size_t index = 0; index < 2; ++index) {
    Part part;
    GS_ASSIGN_OR_RETURN(part.file, files.Open(PathOf(directory, index), /*create=*/true));
    GS_RETURN_IF_ERROR(part.WriteHeader());
    GS_RETURN_IF_ERROR(part.file->Sync());
  }
  storage::LogPosition start;
  start.set_generation(1);
  start.set_offset(kHeaderBytes);
  start.set_chain(RandomId());
  return start;
}

absl::StatusOr<Log> Log::Replay(FileSystem& files, const std::string& directory,
                                const storage::LogPosition& start, MemoryBudget& memory,
                                const Replayer& replay) {
  if (start.generation() > INT64_MAX || start.offset() > INT64_MAX)
    return Damaged(directory, "its checkpoint points outside any log");
  Log log;
  for (size_t index = 0; index < 2; ++index) {
    Part& part = log.parts_[index];
    part.path = PathOf(directory, index);
    GS_ASSIGN_OR_RETURN(part.file, files.Open(part.path, /*create=*/false));
    GS_ASSIGN_OR_RETURN(const HeaderFields fields, ReadHeader(*part.file, kLogMagic, part.path));
    part.generation = fields[0];
    part.first_chain = fields[1];
    part.end = part.synced = fields[2];
  }
  storage::LogPosition& position = log.position_;
  position = start;
  while (true) {
    GS_RETURN_IF_ERROR(log.ReplayGeneration(memory, replay));
    const Part& next = log.parts_[(position.generation() + 1) % 2];
    if (next.generation <= position.generation()) return log;
    if (next.generation != position.generation() + 1 || next.first_chain != position.chain()) {
      // After a torn tail, what follows is dropped with it, unless it had been synced.
      if (next.synced <= kHeaderBytes) return log;
      return Damaged(log.current().path, "it stops short of the records in the other log file");
    }
    position.set_generation(next.generation);
    position.set_offset(kHeaderBytes);
  }
}

absl::Status Log::ReplayGeneration(MemoryBudget& memory, const Replayer& replay) {
  Part& part = current();
  if (part.generation > position_.generation()) return Damaged(part.path, "it has moved on");
  if (part.generation < position_.generation()) {  // Nothing of this generation reached the file.
    StartGeneration();
    return absl::OkStatus();
  }
  GS_ASSIGN_OR_RETURN(const uint64_t size, part.file->Size());
  Scanner scanner(*part.file, position_.offset(), size);
  storage::Record record;
  for (Frame frame; scanner.left() >= sizeof frame;) {
    GS_RETURN_IF_ERROR(scanner.ReadInto(std::as_writable_bytes(std::span(&frame, 1))));
    if (frame.checksum != frame.Expected(position_.chain()) ||
        frame.record_bytes > scanner.left() ||
        frame.payload_bytes > scanner.left() - frame.record_bytes ||
        frame.payload_bytes % sizeof(float) != 0) {
      break;
    }
    serialized_.resize(frame.record_bytes);
    GS_RETURN_IF_ERROR(scanner.ReadInto(std::as_writable_bytes(std::span(serialized_))));
    std::optional<Reservation> room = memory.TryReserve(frame.payload_bytes);
    if (!room) return NoRoomError(frame.payload_bytes);
    Payload payload(frame.payload_bytes / sizeof(float), *std::move(room));
    GS_RETURN_IF_ERROR(
        scanner.Read(frame.payload_bytes, [&](Bytes piece) { payload.Append(piece); }));
    if (frame.body_checksum != BodyChecksum(std::as_bytes(std::span(serialized_)), payload)) break;

    if (!record.ParseFromString(serialized_)) return Damaged(part.path, "a record is malformed");
    GS_RETURN_IF_ERROR(replay(record, payload));
    position_.set_offset(position_.offset() + sizeof frame + frame.record_bytes +
                         frame.payload_bytes);
    position_.set_chain(frame.checksum);
  }
  part.end = position_.offset();
  if (part.end >= part.synced) return absl::OkStatus();
  return Damaged(part.path, absl::StrCat("its records break off at byte ", part.end, ", but ",
                                         part.synced, " had reached the disk"));
}

absl::Status Log::Append(const storage::Record& record, const Payload& payload) {
  Part& part = current();
  if (!part.has_header) GS_RETURN_IF_ERROR(part.WriteHeader());
  record.SerializeToString(&serialized_);
  const Bytes record_bytes = std::as_bytes(std::span(serialized_));
  Frame frame{record_bytes.size(), payload.bytes(), BodyChecksum(record_bytes, payload)};
  frame.checksum = frame.Expected(position_.chain());

  pieces_ = {BytesOf(frame), record_bytes};
  ForEachPart({0, payload.count()},
              [&](Range range) { pieces_.push_back(std::as_bytes(payload.View(range))); });
  if (absl::Status written = part.file->Write(part.end, pieces_); !written.ok()) {
    // The change is refused, so it must not come back if the write did land.
    const Frame blank;
    part.file->Write(part.end, std::array{BytesOf(blank)}).IgnoreError();
    return written;
  }
  part.end += sizeof frame + frame.record_bytes + frame.payload_bytes;
  position_.set_offset(part.end);
  position_.set_chain(frame.checksum);
  return absl::OkStatus();
}

void Log::Roll() {
  position_.set_generation(position_.generation() + 1);
  position_.set_offset(kHeaderBytes);
  StartGeneration();
}

void Log::StartGeneration() {
  Part& part = current();
  part.generation = position_.generation();
  part.first_chain = position_.chain();
  part.end = part.synced = position_.offset();
  part.has_header = false;
}

std::vector<Log::Unsynced> Log::UnsyncedSince(uint64_t generation) const {
  std::vector<Unsynced> unsynced;
  for (uint64_t each = generation; each <= position_.generation(); ++each) {
    const Part& part = parts_[each % 2];
    if (part.generation == each && part.end > part.synced) {
      unsynced.push_back({part.file, each, part.end});
    }
  }
  return unsynced;
}

absl::Status Log::MarkSynced(const Unsynced& synced) {
  Part& part = parts_[synced.generation % 2];
  if (part.generation != synced.generation || part.synced >= synced.end) return absl::OkStatus();
  part.synced = synced.end;
  return part.WriteHeader();
}

}  // namespace gradserve
