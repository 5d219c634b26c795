#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <deque>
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
    done_ = total_ = written_ = 0;
    GS_RETURN_IF_ERROR(ListParts(session.snapshot()));
    std::vector<StoredTensor> stored;
    for (const RecordColumns& part : parts_) {
      total_ += part.count * part.record_bytes;
      for (const auto& column : part.columns) stored.push_back(column.tensor);
    }
    GS_ASSIGN_OR_RETURN(
        const std::string header,
        LayOutSafetensors(stored, {{"format", "pt"}, {kSessionKey, Describe(std::move(session))}}));
    auto placed = stored.begin();
    for (RecordColumns& part : parts_) {
      for (auto& column : part.columns) column.tensor = *placed++;
    }
    std::erase_if(parts_, [](const RecordColumns& part) { return part.count == 0; });
    if (ftruncate(*file_, 0) != 0) return FileError("truncate", file_.path());
    return file_.Write(0, std::array{std::as_bytes(std::span(header))});
  }

  absl::Status Take(std::span<const std::byte> data) {
    done_ += data.size();
    while (!data.empty()) {
      if (parts_.empty()) return absl::InternalError("the server sent too much");
      const RecordColumns& part = parts_.front();
      const size_t batch =
          std::min(part.count - written_, (1 << 20) / part.record_bytes) * part.record_bytes;
      const auto piece = data.first(std::min(data.size(), batch - pending_.size()));
      pending_.insert(pending_.end(), piece.begin(), piece.end());
      data = data.subspan(piece.size());
      if (pending_.size() == batch) GS_RETURN_IF_ERROR(WritePending());
    }
    if (options_.progress) options_.progress(done_, total_);
    return absl::OkStatus();
  }

  bool whole() const { return done_ == total_; }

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

  absl::Status WritePending() {
    const RecordColumns& part = parts_.front();
    const size_t count = pending_.size() / part.record_bytes;
    for (const auto& [tensor, offset, bytes] : part.columns) {
      std::span<const std::byte> values = pending_;
      if (bytes != part.record_bytes) {
        column_.resize(count * bytes);
        for (size_t i = 0; i < count; ++i) {
          std::memcpy(&column_[i * bytes], &pending_[i * part.record_bytes + offset], bytes);
        }
        values = column_;
      }
      GS_RETURN_IF_ERROR(file_.Write(tensor.start + written_ * bytes, std::array{values}));
    }
    pending_.clear();
    if ((written_ += count) < part.count) return absl::OkStatus();
    parts_.pop_front();
    written_ = 0;
    return absl::OkStatus();
  }

  const Descriptor& file_;
  const ExportOptions& options_;
  std::deque<RecordColumns> parts_;
  size_t written_ = 0;  // Records of the first part.
  std::vector<std::byte> pending_;
  std::vector<std::byte> column_;
  size_t done_ = 0;
  size_t total_ = 0;
};

}  // namespace

absl::Status Export(Session& session, const std::string& path, const ExportOptions& options,
                    const Interrupt& interrupt) {
  const std::string scratch = absl::StrCat(path, ".partial-", RandomId() % 1'000'000);
  GS_ASSIGN_OR_RETURN(const Descriptor file,
                      Descriptor::Open(scratch, O_WRONLY | O_CREAT | O_EXCL, 0666));
  const absl::Cleanup tidy = [&] { unlink(scratch.c_str()); };
  ExportWriter writer(file, options);
  GS_RETURN_IF_ERROR(session.PullTo(options.state, std::bind_front(&ExportWriter::Begin, &writer),
                                    std::bind_front(&ExportWriter::Take, &writer), interrupt));
  if (!writer.whole()) return absl::InternalError("the server sent too little");
  if (fsync(*file) != 0) return FileError("sync", scratch);
  if (rename(scratch.c_str(), path.c_str()) != 0) return FileError("replace", path);
  return SyncDirectory(std::filesystem::absolute(path).parent_path());
}

}  // namespace gradserve::client
