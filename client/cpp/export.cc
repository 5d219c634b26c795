#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/export_format.h"
#include "client/cpp/transfer.h"
#include "proto/wire/json.h"
#include "proto/wire/posix.h"
#include "proto/wire/random_id.h"
#include "proto/wire/shape.h"
#include "proto/wire/status.h"

namespace gradserve::client {
namespace {

// Passes pieces on, with small ones that adjoin made into one.
class Joiner {
 public:
  explicit Joiner(Consumer next) : next_(std::move(next)) {}

  absl::Status Add(size_t offset, std::span<const std::byte> piece) {
    constexpr size_t kLarge = 256 << 10;
    if (piece.size() >= kLarge) return next_(offset, piece);
    if (offset != start_ + held_.size() || held_.size() >= kLarge) GS_RETURN_IF_ERROR(Flush());
    if (held_.empty()) start_ = offset;
    held_.insert(held_.end(), piece.begin(), piece.end());
    return absl::OkStatus();
  }
  absl::Status Flush() {
    absl::Status status = next_(start_, held_);
    Discard();
    return status;
  }
  void Discard() { held_.clear(); }

 private:
  Consumer next_;
  size_t start_ = 0;
  std::vector<std::byte> held_;
};

// The reply is a run of parts, each of records that are dealt out to columns. A tensor is a part
// whose records are its floats, with a column for each of its names.
class ExportWriter {
 public:
  ExportWriter(const Descriptor& file, const ExportOptions& options)
      : file_(file), options_(options) {}

  absl::Status Begin(v1::PullResponse session) {
    parts_.clear();
    input_.Discard();
    output_.Discard();
    ends_.clear();
    done_ = total_ = 0;
    GS_RETURN_IF_ERROR(ListParts(session.snapshot()));
    std::vector<StoredTensor> stored;
    for (const RecordColumns& part : parts_) {
      ends_.push_back(total_ += part.bytes());
      for (const auto& column : part.columns) stored.push_back(column.tensor);
    }
    GS_ASSIGN_OR_RETURN(
        const std::string header,
        LayOutSafetensors(stored, {{"format", "pt"}, {kSessionKey, Describe(std::move(session))}}));
    auto placed = stored.begin();
    for (RecordColumns& part : parts_) {
      for (auto& column : part.columns) column.tensor = *placed++;
    }

    GS_RETURN_IF_ERROR(file_.Truncate(0));
    return file_.Write(0, std::array{std::as_bytes(std::span(header))});
  }

  absl::Status Take(size_t offset, std::span<const std::byte> data) {
    if (offset + data.size() > total_) return absl::InternalError("the server sent too much");
    GS_RETURN_IF_ERROR(input_.Add(offset, data));
    done_ += data.size();
    if (options_.progress) options_.progress(done_, total_);
    return absl::OkStatus();
  }

  absl::Status Finish() {
    if (done_ != total_) return absl::InternalError("the server sent too little");
    GS_RETURN_IF_ERROR(input_.Flush());
    return output_.Flush();
  }

 private:
  absl::Status ListParts(const v1::Snapshot& snapshot) {
    for (const v1::Tensor& tensor : snapshot.tensors()) {
      GS_ASSIGN_OR_RETURN(const size_t count, ElementCount(ShapeOf(tensor)));
      RecordColumns& part = parts_.emplace_back(RecordColumns{count, sizeof(float)});
      for (const std::string& name : StoredNames(tensor)) {
        part.columns.push_back(
            {{name, "F32", {tensor.shape().begin(), tensor.shape().end()}}, 0, sizeof(float)});
      }
    }
    for (const v1::Table& table : snapshot.tables()) {
      std::ranges::copy(ColumnsOf(table, options_.state), std::back_inserter(parts_));
    }
    return absl::OkStatus();
  }

  std::string Describe(v1::PullResponse session) const {
    v1::Snapshot& snapshot = *session.mutable_snapshot();
    snapshot.clear_epoch();
    snapshot.clear_version();
    if (!options_.state) {
      snapshot.clear_step();
      *session.mutable_settings() = session.first_settings();
      for (v1::Tensor& tensor : *snapshot.mutable_tensors()) tensor.clear_steps();
    }
    return Json(session, /*pretty=*/false);
  }

  absl::Status Deal(size_t offset, std::span<const std::byte> rest) {
    while (!rest.empty()) {
      const size_t index = std::ranges::upper_bound(ends_, offset) - ends_.begin();
      const auto piece = rest.first(std::min(rest.size(), ends_[index] - offset));
      GS_RETURN_IF_ERROR(
          Write(parts_[index], offset - (ends_[index] - parts_[index].bytes()), piece));
      offset += piece.size();
      rest = rest.subspan(piece.size());
    }
    return absl::OkStatus();
  }

  absl::Status Write(const RecordColumns& part, size_t offset, std::span<const std::byte> records) {
    for (const RecordColumns::Column& column : part.columns) {
      std::span<const std::byte> values = records;
      size_t start = offset;
      if (column.bytes != part.record_bytes) {
        column_.resize(records.size());
        size_t filled = 0;
        part.ForEachField(
            column, offset, records.size(), [&](size_t at, size_t column_at, size_t size) {
              start = column_at - filled;
              std::memcpy(&column_[std::exchange(filled, filled + size)], &records[at], size);
            });
        values = std::span(column_).first(filled);
      }
      GS_RETURN_IF_ERROR(output_.Add(column.tensor.start + start, values));
    }
    return absl::OkStatus();
  }

  const Descriptor& file_;
  const ExportOptions& options_;
  std::vector<RecordColumns> parts_;
  std::vector<size_t> ends_;  // Of the parts, in the reply's data.
  Joiner input_{std::bind_front(&ExportWriter::Deal, this)};
  Joiner output_{[this](size_t offset, std::span<const std::byte> piece) {
    return file_.Write(offset, std::array{piece});
  }};
  std::vector<std::byte> column_;
  size_t done_ = 0;
  size_t total_ = 0;
};

}  // namespace

absl::Status Export(Session& session, const std::string& path, const ExportOptions& options,
                    const Interrupt& interrupt) {
  // Renaming would replace a link or a device itself, and lose a file's permissions.
  std::error_code absent;
  const std::filesystem::file_status old = std::filesystem::status(path, absent);
  if (!absent && !is_regular_file(old))
    return absl::InvalidArgumentError(Quote(path) + " is not a regular file");
  const std::string target = absent ? path : std::filesystem::canonical(path, absent).string();
  const std::string scratch = absl::StrCat(target, ".partial-", RandomId() % 1'000'000);
  GS_ASSIGN_OR_RETURN(const Descriptor file,
                      Descriptor::Open(scratch, O_WRONLY | O_CREAT | O_EXCL, 0666));
  const absl::Cleanup tidy = [&] { unlink(scratch.c_str()); };
  if (!absent) fchmod(*file, static_cast<mode_t>(old.permissions()));
  ExportWriter writer(file, options);
  GS_RETURN_IF_ERROR(session.PullTo(options.state, std::bind_front(&ExportWriter::Begin, &writer),
                                    std::bind_front(&ExportWriter::Take, &writer), interrupt));
  GS_RETURN_IF_ERROR(writer.Finish());
  return file.Replace(target);
}

}  // namespace gradserve::client
