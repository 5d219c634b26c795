#include "client/cli/commands.h"

#include <unistd.h>

#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/cli/progress.h"
#include "client/cli/report.h"
#include "client/cpp/transfer.h"
#include "proto/wire/json.h"
#include "proto/wire/options.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve::cli {
namespace {

using NamedValues = std::vector<std::pair<std::string, double>>;

absl::StatusOr<NamedValues> ParseOptions(const std::vector<std::string>& texts) {
  NamedValues options;
  for (const std::string& text : texts) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits('=', 1));
    double value = 0;
    if (bool flag = false; absl::SimpleAtob(parts.second, &flag)) {
      value = flag ? 1 : 0;
    } else if (!absl::SimpleAtod(parts.second, &value)) {
      return absl::InvalidArgumentError("cannot read " + Quote(text) +
                                        "; expected OPTION=VALUE, such as lr=0.01 or amsgrad=true");
    }
    options.emplace_back(parts.first, value);
  }
  return options;
}

absl::StatusOr<Input> ParseTensor(const std::string& text) {
  const size_t equals = text.rfind('=');
  bool valid = equals != std::string::npos;
  Shape shape;
  const std::string extents = text.substr(equals + 1);
  for (const auto extent : absl::StrSplit(extents, absl::ByAnyChar("xX,"))) {
    valid &= absl::SimpleAtoi(extent, &shape.emplace_back());
  }
  if (valid) return Input(text.substr(0, equals), shape, nullptr);
  return absl::InvalidArgumentError("cannot read " + Quote(text) +
                                    "; expected NAME=SHAPE, such as w=784x10");
}

absl::StatusOr<v1::Settings> ParseSettings(const Arguments& arguments) {
  v1::Settings settings;
  if (!arguments.optimizer.empty()) {
    GS_ASSIGN_OR_RETURN(*settings.mutable_optimizer(), OptimizerNamed(arguments.optimizer));
  }
  if (!arguments.mode.empty()) {
    GS_ASSIGN_OR_RETURN(*settings.mutable_mode(), ModeNamed(arguments.mode));
  }
  if (!arguments.durability.empty()) {
    GS_ASSIGN_OR_RETURN(const v1::Durability durability, DurabilityNamed(arguments.durability));
    settings.set_durability(durability);
  }
  GS_ASSIGN_OR_RETURN(const NamedValues options, ParseOptions(arguments.options));
  GS_ASSIGN_OR_RETURN(const v1::Settings change, client::ChangeOf(settings, std::nullopt, options));
  settings.MergeFrom(change);
  return settings;
}

absl::Status Confirm(const std::string& question) {
  if (isatty(STDIN_FILENO) == 0) {
    return absl::InvalidArgumentError("there is no terminal to ask on; pass --yes to go ahead");
  }
  std::cerr << question << " [y/N] ";
  std::string answer;
  std::getline(std::cin, answer);
  if (bool yes = false; absl::SimpleAtob(answer, &yes) && yes) return absl::OkStatus();
  return absl::CancelledError("nothing was changed");
}

}  // namespace

absl::Status List(const client::Client& client, const Arguments& arguments) {
  GS_ASSIGN_OR_RETURN(const v1::ListResponse listing, client.List());
  std::cout << (arguments.json
                    ? Json(listing)
                    : SessionTable({listing.sessions().begin(), listing.sessions().end()}));
  return absl::OkStatus();
}

absl::Status Show(const client::Client& client, const Arguments& arguments) {
  GS_ASSIGN_OR_RETURN(const v1::SessionInfo info, client.Describe(arguments.session));
  std::cout << (arguments.json ? Json(info) : SessionText(info));
  return absl::OkStatus();
}

absl::Status Create(const client::Client& client, const Arguments& arguments) {
  // As a reader, so that no round counts on this process.
  client::OpenOptions open{.if_exists = v1::IF_EXISTS_ERROR, .role = v1::ROLE_READER};
  GS_ASSIGN_OR_RETURN(open.settings, ParseSettings(arguments));
  for (const std::string& text : arguments.tensors) {
    GS_ASSIGN_OR_RETURN(Input tensor, ParseTensor(text));
    open.parameters.push_back(std::move(tensor));
  }
  GS_RETURN_IF_ERROR(client.Open(arguments.session, open).status());
  return Show(client, arguments);
}

absl::Status Set(const client::Client& client, const Arguments& arguments) {
  GS_ASSIGN_OR_RETURN(const NamedValues options, ParseOptions(arguments.options));
  GS_ASSIGN_OR_RETURN(const v1::SessionInfo before, client.Describe(arguments.session));
  GS_ASSIGN_OR_RETURN(const v1::Settings change,
                      client::ChangeOf(before.settings(), arguments.group, options));
  GS_ASSIGN_OR_RETURN(const v1::SessionInfo after,
                      client.Apply(arguments.session, {.set = change}));
  std::cout << (arguments.json ? Json(after.settings()) : SettingsText(after.settings()));
  return absl::OkStatus();
}

absl::Status Checkpoint(const client::Client& client, const Arguments& arguments) {
  const std::string tag = arguments.tag.value_or("");
  if (arguments.delete_tag) {
    GS_RETURN_IF_ERROR(client.DeleteTag(arguments.session, tag));
    std::cout << (arguments.json ? "{}\n" : "deleted " + tag + "\n");
    return absl::OkStatus();
  }
  GS_ASSIGN_OR_RETURN(const uint64_t step, client.Checkpoint(arguments.session, tag));
  v1::CheckpointResponse saved;
  saved.set_step(step);
  std::cout << (arguments.json ? Json(saved) : "saved step " + std::to_string(step) + "\n");
  return absl::OkStatus();
}

absl::Status Restore(const client::Client& client, const Arguments& arguments) {
  if (arguments.salvage == arguments.tag.has_value()) {
    return absl::InvalidArgumentError("expected either a tag or --salvage");
  }
  GS_ASSIGN_OR_RETURN(const v1::SessionInfo info, client.Restore(arguments.session, arguments.tag));
  std::cout << (arguments.json ? Json(info) : SessionTable({info}));
  return absl::OkStatus();
}

absl::Status ExportFile(const client::Client& client, const Arguments& arguments) {
  GS_ASSIGN_OR_RETURN(const auto session,
                      client.Open(arguments.session, {.role = v1::ROLE_READER}));
  GS_RETURN_IF_ERROR(
      client::Export(*session, arguments.file, {arguments.state, ShowProgress("exported")}));
  v1::CheckpointResponse saved;
  saved.set_step(session->step());
  std::cout << (arguments.json ? Json(saved)
                               : "exported step " + std::to_string(saved.step()) + "\n");
  return absl::OkStatus();
}

absl::Status ImportFile(const client::Client& client, const Arguments& arguments) {
  client::ImportOptions options{.overwrite = arguments.overwrite,
                                .progress = ShowProgress("imported")};
  GS_ASSIGN_OR_RETURN(options.settings, ParseSettings(arguments));
  GS_RETURN_IF_ERROR(client::Import(client, arguments.session, arguments.file, options));
  GS_ASSIGN_OR_RETURN(const v1::SessionInfo info, client.Describe(arguments.session));
  std::cout << (arguments.json ? Json(info) : SessionTable({info}));
  return absl::OkStatus();
}

absl::Status Remove(const client::Client& client, const Arguments& arguments) {
  if (!arguments.yes) {
    GS_ASSIGN_OR_RETURN(const v1::SessionInfo info, client.Describe(arguments.session));
    GS_RETURN_IF_ERROR(Confirm("Remove session " + Quote(info.name()) + ", now at step " +
                               std::to_string(info.step()) + "?"));
  }
  GS_RETURN_IF_ERROR(client.Remove(arguments.session));
  std::cout << (arguments.json ? "{}\n" : "removed " + arguments.session + "\n");
  return absl::OkStatus();
}

}  // namespace gradserve::cli
