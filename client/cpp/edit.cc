#include "client/cpp/edit.h"

#include "client/cpp/encode.h"
#include "proto/wire/options.h"
#include "proto/wire/status.h"

namespace gradserve::client {

absl::Status Encode(const std::string& session, const Edit& edit, Request& request) {
  v1::EditRequest& header = *request.header.mutable_edit();
  header.set_session(session);
  *header.mutable_set() = edit.set;
  if (edit.step) header.set_step(*edit.step);
  if (edit.if_version) header.set_if_version(*edit.if_version);
  request.progress = edit.progress;
  GS_RETURN_IF_ERROR(Encode(session, edit.add, *header.mutable_add(), request.data));
  GS_RETURN_IF_ERROR(Encode(session, edit.load, *header.mutable_load(), request.data));
  header.mutable_tables()->Add(edit.tables.begin(), edit.tables.end());
  header.set_only_new_rows(edit.only_new_rows);
  for (const Rows& rows : edit.load_rows) {
    GS_RETURN_IF_ERROR(Encode(rows, *header.add_load_rows()));
    request.data.push_back({rows.values});
  }
  for (const auto& [description, data] : edit.records) {
    *header.add_records() = description;
    request.generated.push_back(data);
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Settings> ChangeOf(const v1::Settings& current,
                                      const std::optional<std::string>& group,
                                      const std::vector<std::pair<std::string, double>>& options) {
  std::map<std::string, v1::Optimizer> chosen = GroupsOf(current);
  if (group) std::erase_if(chosen, [&](const auto& entry) { return entry.first != *group; });
  if (group && chosen.empty()) {
    return absl::InvalidArgumentError("the session has no group " + Quote(*group));
  }
  v1::Settings change;
  for (const auto& [option, value] : options) {
    v1::Settings control;
    *control.mutable_mode() = *ModeNamed(ModeName(current.mode()));
    absl::Status found = group ? absl::NotFoundError("") : SetControl(control, option, value);
    if (!absl::IsNotFound(found)) {
      GS_RETURN_IF_ERROR(found);
      if (MutableModeOptions(*control.mutable_mode()).ByteSizeLong() == 0) control.clear_mode();
      change.MergeFrom(control);
      continue;
    }
    for (const auto& [name, optimizer] : chosen) {
      GS_ASSIGN_OR_RETURN(v1::Optimizer part, OptimizerNamed(RuleName(optimizer)));
      const absl::Status set = SetOption(part, option, value);
      if (!found.ok()) found = set;
      if (set.ok()) MutableGroup(change, name).MergeFrom(part);
    }
    if (!found.ok()) return absl::InvalidArgumentError(found.message());
  }
  return change;
}

}  // namespace gradserve::client
