#include "client/cli/report.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/wire/options.h"
#include "proto/wire/shape.h"
#include "proto/wire/text.h"

namespace gradserve::cli {
namespace {

std::string LossText(const v1::SessionInfo& info) {
  if (info.diverged()) return "diverged";
  return info.has_loss() ? absl::StrCat(info.loss()) : "-";
}

}  // namespace

std::string Table(const std::vector<Row>& rows) {
  std::vector<size_t> widths(std::ranges::max(rows, {}, &Row::size).size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], CountCharacters(row[i]));
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      text.append(row[i]).append(widths[i] + 2 - CountCharacters(row[i]), ' ');
    }
    text.erase(text.find_last_not_of(' ') + 1).append("\n");
  }
  return text;
}

std::string SessionTable(const std::vector<v1::SessionInfo>& sessions) {
  std::vector<Row> rows = {{"NAME", "OPTIMIZER", "MODE", "TENSORS", "PARAMETERS", "ROWS", "MEMORY",
                            "STEP", "WORKERS", "LOSS"}};
  for (const v1::SessionInfo& info : sessions) {
    if (!info.damage().empty()) {
      rows.push_back({info.name(), "-", "-", "-", "-", "-", "-", "-", "-", "damaged"});
      continue;
    }
    std::set<std::string> rules;
    for (const auto& [group, optimizer] : GroupsOf(info.settings())) {
      rules.insert(RuleName(optimizer));
    }
    rows.push_back({info.name(), absl::StrJoin(rules, ","), ModeName(info.settings().mode()),
                    absl::StrCat(info.tensor_count()), absl::StrCat(info.parameter_count()),
                    absl::StrCat(info.row_count()), BytesText(info.bytes()),
                    absl::StrCat(info.step()), absl::StrCat(info.connected_workers()),
                    LossText(info)});
  }
  return Table(rows);
}

std::string SettingsText(const v1::Settings& settings) {
  std::vector<Row> rows = {{"GROUP", "OPTIMIZER", "OPTIONS"}};
  for (const auto& [group, optimizer] : GroupsOf(settings)) {
    rows.push_back({group.empty() ? "-" : group, RuleName(optimizer),
                    absl::StrJoin(ListOptions(optimizer), " ", absl::PairFormatter("="))});
  }
  OptionTexts controls = ListControls(settings);
  const bool decays = settings.schedule().decay_every() != 0;
  std::erase_if(controls, [&](const auto& option) {
    const bool off =
        option.second == "0" && option.first != "slack" && option.first != "max_staleness";
    return off || (option.first == "decay_factor" && !decays);
  });
  return absl::StrCat(Table(rows), "\n", absl::StrJoin(controls, " ", absl::PairFormatter("=")),
                      "\n");
}

std::string WorkerTable(const v1::SessionInfo& info) {
  std::vector<Row> rows = {{"WORKER", "CONNECTED", "AWAITED", "SEQUENCE", "LAG", "STALENESS"}};
  for (const v1::WorkerInfo& worker : info.workers()) {
    rows.push_back({worker.id(), worker.connected() ? "yes" : "no", worker.awaited() ? "yes" : "no",
                    absl::StrCat(worker.sequence()), absl::StrCat(worker.lag()),
                    absl::StrCat(worker.staleness())});
  }
  return rows.size() > 1 ? Table(rows) : "";
}

std::string SessionText(const v1::SessionInfo& info) {
  const std::string tags =
      info.tags().empty() ? "" : "tags: " + absl::StrJoin(info.tags(), " ") + "\n";
  if (!info.damage().empty()) return absl::StrCat(info.name(), " ", info.damage(), "\n", tags);
  const std::string shards =
      info.has_shard() ? absl::StrCat("shards: ", info.shard().count(), "\n") : "";
  const std::string dropped =
      info.dropped() == 0 ? "" : absl::StrCat("dropped gradients: ", info.dropped(), "\n");
  std::vector<Row> tensors = {{"TENSOR", "SHAPE", "GROUP", "STEPS"}};
  for (const v1::Tensor& tensor : info.tensors()) {
    tensors.push_back({tensor.name(), ShapeText(ShapeOf(tensor)),
                       tensor.group().empty() ? "-" : tensor.group(),
                       absl::StrCat(tensor.steps())});
  }
  std::vector<Row> tables = {{"TABLE", "DIM", "GROUP", "ROWS", "CANDIDATES"}};
  for (const v1::Table& table : info.tables()) {
    tables.push_back({table.name(), absl::StrCat(table.dim()),
                      table.group().empty() ? "-" : table.group(),
                      absl::StrCat(table.held().rows()), absl::StrCat(table.held().candidates())});
  }
  std::string text = absl::StrCat(SessionTable({info}), "\n", SettingsText(info.settings()), shards,
                                  tags, dropped);
  for (const std::vector<Row>* rows : {&tensors, &tables}) {
    if (rows->size() > 1) text += "\n" + Table(*rows);
  }
  return info.workers().empty() ? text : text + "\n" + WorkerTable(info);
}

}  // namespace gradserve::cli
