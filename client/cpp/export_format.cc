#include "client/cpp/export_format.h"

#include <google/protobuf/util/json_util.h>

#include "absl/strings/str_cat.h"

namespace gradserve {
namespace {

std::string StateName(const std::string& what, const std::string& owner) {
  return absl::StrCat("optimizer/", what, "/", owner);
}

}  // namespace

absl::StatusOr<std::optional<v1::PullResponse>> DescriptionOf(const SafetensorsFile& file) {
  const auto json = file.metadata().find(kSessionKey);
  if (json == file.metadata().end()) return std::nullopt;
  v1::PullResponse description;
  if (google::protobuf::util::JsonStringToMessage(json->second, &description).ok())
    return description;
  return absl::InvalidArgumentError(
      "it describes its session in a way that this version cannot read");
}

std::vector<std::string> StoredNames(const v1::Tensor& tensor) {
  if (!tensor.accumulator().empty()) return {StateName(tensor.accumulator(), tensor.name())};
  std::vector<std::string> names = {tensor.name()};
  names.insert(names.end(), tensor.aliases().begin(), tensor.aliases().end());
  return names;
}

std::array<RecordColumns, 2> ColumnsOf(const v1::Table& table, bool state) {
  const std::string& name = table.name();
  RecordColumns rows{table.held().rows()};
  RecordColumns candidates{table.held().candidates()};
  const auto add = [](RecordColumns& to, bool wanted, std::string stored, std::string type,
                      size_t width = 0) {
    const size_t bytes = type == "I64" ? 8 : 4 * std::max<size_t>(width, 1);
    Shape shape = {static_cast<int64_t>(to.count)};
    if (width != 0) shape.push_back(static_cast<int64_t>(width));
    if (wanted)
      to.columns.push_back({{std::move(stored), std::move(type), shape}, to.record_bytes, bytes});
    to.record_bytes += bytes;
  };
  add(rows, true, KeysName(name), "I64");
  add(rows, state, StateName("steps", name), "I32");
  add(rows, state, StateName("idle", name), "I32");
  add(rows, true, ValuesName(name), "F32", table.dim());
  for (const auto& accumulator : table.held().accumulators()) {
    add(rows, state, StateName(accumulator.name(), name), "F32", accumulator.width());
  }
  const bool waiting = state && candidates.count != 0;
  add(candidates, waiting, StateName("candidate_keys", name), "I64");
  add(candidates, waiting, StateName("candidate_pushes", name), "I32");
  add(candidates, waiting, StateName("candidate_idle", name), "I32");
  return {rows, candidates};
}

}  // namespace gradserve
