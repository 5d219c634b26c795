#include <unistd.h>

#include <filesystem>
#include <iostream>
#include <set>

#include "absl/strings/str_cat.h"
#include "client/cli/trainer/fit.h"
#include "client/cli/trainer/private_server.h"
#include "client/cli/trainer/summary.h"
#include "client/cpp/transfer.h"
#include "proto/wire/options.h"
#include "proto/wire/status.h"

namespace gradserve::trainer {
namespace {

absl::StatusOr<std::vector<v1::Optimizer>> RulesOf(const Options& options) {
  std::vector<std::string> names = options.optimizers;
  if (names.empty()) names = {options.l1 != 0 ? "ftrl" : "adagrad"};
  std::vector<v1::Optimizer> rules;
  std::set<std::string> seen;
  for (const std::string& name : names) {
    GS_ASSIGN_OR_RETURN(const v1::Optimizer rule, OptimizerNamed(name));
    if (rule.has_assign()) return absl::InvalidArgumentError("the rule assign takes no gradients");
    if (seen.insert(RuleName(rule)).second) rules.push_back(rule);
  }
  return rules;
}

// What could fail only after a long run is checked before it.
absl::Status CheckOptions(const Options& options) {
  std::set<std::string> classes;
  for (const std::string& name : options.classes) classes.insert(CanonicalLabel(name));
  if (classes.size() != options.classes.size() || classes.size() == 1 ||
      (!classes.empty() && options.task == Task::kRegression)) {
    return absl::InvalidArgumentError(
        "--classes takes two or more different labels, for classification");
  }
  if (options.model.empty()) return absl::OkStatus();
  std::error_code missing;
  for (const std::string& input : {options.file, options.test}) {
    if (!std::filesystem::equivalent(input, options.model, missing)) continue;
    return absl::InvalidArgumentError("--model would overwrite " + input);
  }
  if (std::filesystem::is_directory(options.model, missing))
    return FileError("write", options.model, EISDIR);
  const std::string directory = std::filesystem::absolute(options.model).parent_path();
  return access(directory.c_str(), W_OK) == 0 ? absl::OkStatus()
                                              : FileError("write", options.model);
}

}  // namespace

absl::Status Train(const Options& options) {
  GS_ASSIGN_OR_RETURN(const std::vector<v1::Optimizer> rules, RulesOf(options));
  GS_RETURN_IF_ERROR(CheckOptions(options));
  std::unique_ptr<PrivateServer> server;
  if (options.server.empty()) {
    GS_ASSIGN_OR_RETURN(server, PrivateServer::Start());
  }
  // A private server that has gone will not come back.
  GS_ASSIGN_OR_RETURN(
      const client::Client client,
      server ? client::Client::Connect(server->address(),
                                       {.reconnect_timeout = Seconds(0), .credentials = ""})
             : client::Client::Connect(options.server, {.credentials = options.credentials}));
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<Dataset> data, Dataset::Read(options));

  std::vector<Fitted> results;
  size_t best = 0;
  for (const v1::Optimizer& rule : rules) {
    const std::string session =
        rules.size() == 1 ? options.session : options.session + "-" + RuleName(rule);
    GS_ASSIGN_OR_RETURN(const Fitted fitted, Fit(client, session, rule, *data, options));
    results.push_back(fitted);
    if (Rank(fitted) < Rank(results[best])) best = results.size() - 1;
    if (best == results.size() - 1 && !fitted.diverged && !options.model.empty()) {
      GS_ASSIGN_OR_RETURN(const auto reader, client.Open(session, {.role = v1::ROLE_READER}));
      GS_RETURN_IF_ERROR(client::Export(*reader, options.model));
    }
    if (server && results.size() < rules.size()) GS_RETURN_IF_ERROR(client.Remove(session));
  }
  if (results[best].diverged) {
    return absl::OutOfRangeError(
        absl::StrCat("training diverged; try an --lr below ", results[best].rate));
  }
  std::cout << (options.json ? ReportJson : ReportText)(*data, results, results[best]);
  return absl::OkStatus();
}

}  // namespace gradserve::trainer
