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

// The reply is a run of parts, each of records that are dealt out to columns. A tensor is a part
// whose records are its floats, with a column for each of its names.
class ExportWriter {
 public:
  ExportWriter(const Descriptor& file, const ExportOptions& options)
      : file_(file), options_(options) {}

  absl::Status Begin(v1::PullResponse session) {
    parts_.clear();
    pending_.clear();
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

    if (ftruncate(*file_, 0) != 0) return FileError("truncate", file_.path());
    return file_.Write(0, std::array{std::as_bytes(std::span(header))});
  }

  absl::Status Take(size_t offset, std::span<const std::byte> data) {
    if (offset + data.size() > total_) return absl::InternalError("the server sent too much");
    if (offset != pending_start_ + pending_.size() || pending_.size() >= 1 << 20)
      GS_RETURN_IF_ERROR(Flush());
    if (pending_.empty()) pending_start_ = offset;
    pending_.insert(pending_.end(), data.begin(), data.end());
    done_ += data.size();
    if (options_.progress) options_.progress(done_, total_);
    return absl::OkStatus();
  }

  absl::Status Finish() {
    return done_ == total_ ? Flush() : absl::InternalError("the server sent too little");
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

  absl::Status Flush() {
    std::span<const std::byte> rest = pending_;
    for (size_t offset = pending_start_; !rest.empty();) {
      const size_t index = std::ranges::upper_bound(ends_, offset) - ends_.begin();
      const auto piece = rest.first(std::min(rest.size(), ends_[index] - offset));
      GS_RETURN_IF_ERROR(
          Write(parts_[index], offset - (ends_[index] - parts_[index].bytes()), piece));
      offset += piece.size();
      rest = rest.subspan(piece.size());
    }
    pending_.clear();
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
      if (!values.empty())
        GS_RETURN_IF_ERROR(file_.Write(column.tensor.start + start, std::array{values}));
    }
    return absl::OkStatus();
  }

  const Descriptor& file_;
  const ExportOptions& options_;
  std::vector<RecordColumns> parts_;
  std::vector<size_t> ends_;  // Of the parts, in the reply's data.
  size_t pending_start_ = 0;
  std::vector<std::byte> pending_;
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
