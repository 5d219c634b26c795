#include "client/cpp/saved_session.h"

#include <cstring>

#include "client/cpp/export_format.h"
#include "proto/wire/rows.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve::client {
namespace {

absl::Status Lacks(const std::string& name) {
  return absl::InvalidArgumentError("the file lacks " + Quote(name));
}

// Writes the bytes of the records from `offset` on. A field that has no column is zero.
void Interleave(const SafetensorsFile& file, const RecordColumns& part, size_t offset,
                std::span<std::byte> into) {
  std::ranges::fill(into, std::byte{0});
  for (const RecordColumns::Column& column : part.columns) {
    const std::byte* stored = file.Bytes(column.tensor);
    part.ForEachField(column, offset, into.size(), [&](size_t at, size_t column_at, size_t size) {
      std::memcpy(&into[at], stored + column_at, size);
    });
  }
}

}  // namespace

SavedSession::SavedSession(SafetensorsFile file) : file_(std::move(file)) {
  for (const StoredTensor& tensor : file_.tensors()) left_[tensor.name] = &tensor;
}

absl::StatusOr<std::unique_ptr<SavedSession>> SavedSession::Open(const std::string& path) {
  GS_ASSIGN_OR_RETURN(SafetensorsFile file, SafetensorsFile::Open(path));
  std::unique_ptr<SavedSession> saved(new SavedSession(std::move(file)));
  auto description = DescriptionOf(saved->file_);
  GS_RETURN_IF_ERROR(Annotate(description.status(), Quote(path)));
  saved->description_ = *std::move(description);
  return saved;
}

const StoredTensor* SavedSession::Extract(const std::string& name) {
  const auto node = left_.extract(name);
  return node ? node.mapped() : nullptr;
}

absl::StatusOr<Input> SavedSession::Take(const v1::Tensor& tensor) {
  const StoredTensor* found = nullptr;
  for (const std::string& name : StoredNames(tensor)) {
    if (const StoredTensor* stored = Extract(name); found == nullptr) found = stored;
  }
  if (found == nullptr) return Lacks(StoredNames(tensor)[0]);
  Input input = file_.Floats(*found);
  input.name = tensor.name();
  input.group = tensor.group();
  input.accumulator = tensor.accumulator();
  if (tensor.has_steps()) input.steps = tensor.steps();
  input.aliases.assign(tensor.aliases().begin(), tensor.aliases().end());
  return input;
}

absl::StatusOr<Records> SavedSession::Take(const v1::Table& table, bool state) {
  const auto everything = ColumnsOf(table, /*state=*/true);
  state = state && left_.contains(everything[0].columns[1].tensor.name);
  v1::Table taken = table;
  v1::TableRecords& held = *taken.mutable_held();
  held.set_table(table.name());
  if (!state) held.clear_accumulators();
  if (!state) held.clear_candidates();

  std::array<RecordColumns, 2> parts = ColumnsOf(taken, state);
  for (RecordColumns& part : parts) {
    for (auto& [wanted, offset, bytes] : part.columns) {
      const StoredTensor* stored = Extract(wanted.name);
      if (stored == nullptr) return Lacks(wanted.name);
      if (stored->type != wanted.type || stored->shape != wanted.shape ||
          stored->bytes != part.count * bytes) {
        return absl::InvalidArgumentError(absl::StrCat("in the file, ", Quote(wanted.name),
                                                       " is not ", wanted.type, " ",
                                                       ShapeText(wanted.shape)));
      }
      wanted = *stored;
    }
  }
  for (const RecordColumns& part : everything) {
    for (const auto& column : part.columns) Extract(column.tensor.name);
  }
  const auto fill = [this, parts](size_t offset, std::span<std::byte> into) {
    for (const RecordColumns& part : parts) {
      const size_t size = part.bytes();
      const auto piece = into.first(std::min(into.size(), size - std::min(size, offset)));
      if (!piece.empty()) Interleave(file_, part, offset, piece);
      into = into.subspan(piece.size());
      offset -= std::min(size, offset);
    }
  };
  return Records{held, {RecordFloats(table.dim(), held) * sizeof(float), fill}};
}

std::vector<Input> SavedSession::TakeRest() {
  std::vector<Input> inputs;
  for (const StoredTensor& tensor : file_.tensors()) {
    if (Extract(tensor.name) != nullptr) inputs.push_back(file_.Floats(tensor));
  }
  return inputs;
}

absl::Status SavedSession::CheckAllTaken() const {
  for (const StoredTensor& tensor : file_.tensors()) {
    if (left_.contains(tensor.name))
      return absl::InvalidArgumentError("the file also has " + Quote(tensor.name));
  }
  return absl::OkStatus();
}

}  // namespace gradserve::client
