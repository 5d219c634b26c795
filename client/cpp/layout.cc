#include "client/cpp/layout.h"

#include "proto/wire/options.h"
#include "proto/wire/shape.h"
#include "proto/wire/status.h"

namespace gradserve {

absl::Status Layout::Learn(const google::protobuf::RepeatedPtrField<v1::Tensor>& tensors) {
  for (const v1::Tensor& tensor : tensors) {
    if (tensor.id() != entries_.size()) continue;
    GS_ASSIGN_OR_RETURN(const size_t count, ElementCount(ShapeOf(tensor)));
    ids_.emplace(tensor.name(), tensor.id());
    entries_.push_back(
        {tensor.name(), {tensor.shape().begin(), tensor.shape().end()}, tensor.group(), count});
  }
  return absl::OkStatus();
}

absl::Status Layout::Learn(const v1::SessionInfo& info) {
  GS_RETURN_IF_ERROR(Learn(info.tensors()));
  const auto trains = [groups = GroupsOf(info.settings())](const std::string& group) {
    const auto found = groups.find(group);
    return found != groups.end() && !found->second.has_assign();
  };
  for (const v1::Tensor& tensor : info.tensors()) {
    if (tensor.id() >= entries_.size()) return MalformedReply();
    entries_[tensor.id()].group = tensor.group();
    entries_[tensor.id()].trained = trains(tensor.group());
  }
  for (const v1::Table& table : info.tables())
    tables_[table.name()] = {table.dim(), trains(table.group())};
  return absl::OkStatus();
}

const Layout::TableEntry* Layout::FindTable(const std::string& name) const {
  const auto found = tables_.find(name);
  return found != tables_.end() ? &found->second : nullptr;
}

std::optional<bool> Layout::IsTrained(const std::string& name) const {
  if (const TableEntry* table = FindTable(name)) return table->trained;
  const std::optional<uint32_t> id = Find(name, 0);
  return id ? entries_[*id].trained : std::nullopt;
}

std::optional<Shape> Layout::RowShape(const std::string& name) const {
  if (const TableEntry* table = FindTable(name)) return Shape{table->dim};
  const std::optional<uint32_t> id = Find(name, 0);
  if (!id || entries_[*id].shape.empty()) return std::nullopt;
  return Shape(entries_[*id].shape.begin() + 1, entries_[*id].shape.end());
}

std::optional<uint32_t> Layout::Find(const std::string& name, uint32_t likely) const {
  if (likely < entries_.size() && entries_[likely].name == name) return likely;
  const auto found = ids_.find(name);
  return found != ids_.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace gradserve
