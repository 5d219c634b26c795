#include "client/cpp/edit.h"

#include "client/cpp/layout.h"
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

}  // namespace gradserve::client
