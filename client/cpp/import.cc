#include <set>

#include "client/cpp/saved_session.h"
#include "client/cpp/transfer.h"
#include "proto/wire/options.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve::client {
namespace {

absl::Status Overwrite(const Client& client, const std::string& name, SavedSession& file,
                       const ImportOptions& options, const Interrupt& interrupt) {
  if (options.settings.ByteSizeLong() != 0) {
    return absl::InvalidArgumentError("overwriting keeps the session's settings; expected none");
  }
  GS_ASSIGN_OR_RETURN(v1::SessionInfo info, client.Describe(name, interrupt));
  for (v1::Tensor& tensor : *info.mutable_tensors()) tensor.clear_steps();
  const v1::Snapshot saved = file.description().value_or(v1::PullResponse()).snapshot();
  const bool has_state = saved.tensors().empty() ? saved.step() != 0 : saved.tensors(0).has_steps();
  Edit edit{.progress = options.progress};
  if (has_state) edit.step = saved.step();
  std::set<std::string> loaded;
  for (const v1::Tensor& tensor : has_state ? saved.tensors() : info.tensors()) {
    GS_ASSIGN_OR_RETURN(Input input, file.Take(tensor));
    edit.load.push_back(std::move(input));
    loaded.insert(tensor.name());
  }
  for (const v1::Table& table : saved.tables()) {
    const auto held = std::ranges::find(info.tables(), table.name(), &v1::Table::name);
    if (held == info.tables().end()) continue;
    // The seed and the rest decide the rows that are not stored, so they must agree too.
    edit.tables.emplace_back(table).set_group(held->group());
    GS_ASSIGN_OR_RETURN(edit.records.emplace_back(), file.Take(table, /*state=*/true));
    loaded.insert(table.name());
  }
  const auto check_loaded = [&](const auto& held) {
    const auto lacking =
        std::ranges::find_if(held, [&](const auto& each) { return !loaded.contains(each.name()); });
    return lacking == held.end()
               ? absl::OkStatus()
               : absl::InvalidArgumentError("the file lacks " + Quote(lacking->name()));
  };
  GS_RETURN_IF_ERROR(check_loaded(info.tensors()));
  GS_RETURN_IF_ERROR(check_loaded(info.tables()));
  GS_RETURN_IF_ERROR(file.CheckAllTaken());
  return client.Apply(name, edit, interrupt).status();
}

// Values that are assigned, such as running means, do not become parameters of a new optimizer.
v1::Settings WithRule(const v1::Optimizer& optimizer, v1::Settings settings) {
  for (const auto& [name, rule] : GroupsOf(settings)) {
    if (!rule.has_assign()) MutableGroup(settings, name) = optimizer;
  }
  return settings;
}

// With `fresh`, the optimizer in `open` takes the place of the file's, and of its state.
absl::Status TakeSession(SavedSession& file, const v1::PullResponse& saved, bool fresh,
                         OpenOptions& open) {
  v1::Settings given = open.settings;
  open.settings = fresh ? WithRule(given.optimizer(), saved.settings()) : saved.first_settings();
  given.clear_optimizer();
  open.settings.MergeFrom(given);
  if (!fresh) {
    open.set = saved.settings();
    open.set.MergeFrom(given);
    open.step = saved.snapshot().step();
  }
  for (const v1::Tensor& tensor : saved.snapshot().tensors()) {
    GS_ASSIGN_OR_RETURN(Input input, file.Take(tensor));
    if (fresh) input.steps.reset();
    if (input.accumulator.empty()) {
      open.parameters.push_back(std::move(input));
    } else if (!fresh) {
      open.load.push_back(std::move(input));
    }
  }
  for (const v1::Table& table : saved.snapshot().tables()) {
    open.tables.push_back(table);
    GS_ASSIGN_OR_RETURN(open.records.emplace_back(), file.Take(table, /*state=*/!fresh));
  }
  return file.CheckAllTaken();
}

}  // namespace

absl::Status Import(const Client& client, const std::string& name, const std::string& path,
                    const ImportOptions& options, const Interrupt& interrupt) {
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<SavedSession> file, SavedSession::Open(path));
  const Interrupt holding{interrupt.requested, file};
  if (options.overwrite) return Overwrite(client, name, *file, options, holding);

  OpenOptions open{.settings = options.settings,
                   .if_exists = v1::IF_EXISTS_ERROR,
                   .role = v1::ROLE_READER,
                   .progress = options.progress};
  const bool fresh = options.settings.has_optimizer();
  if (const std::optional<v1::PullResponse>& saved = file->description()) {
    GS_RETURN_IF_ERROR(TakeSession(*file, *saved, fresh, open));
  } else if (fresh) {
    open.parameters = file->TakeRest();
  } else {
    return absl::InvalidArgumentError(Quote(path) + " names no optimizer, so one must be given");
  }
  return client.Open(name, open, holding).status();
}

}  // namespace gradserve::client
