// The subcommands. Each prints its result to stdout.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/cpp/client.h"

namespace gradserve::cli {

// The command line, parsed. A command reads the fields that it declared.
struct Arguments {
  bool json = false;
  std::string session;
  std::vector<std::string> tensors;  // NAME=784x10
  std::string optimizer;
  std::vector<std::string> options;  // lr=0.1
  std::optional<std::string> group;
  bool yes = false;
};

absl::Status List(const client::Client& client, const Arguments& arguments);
absl::Status Show(const client::Client& client, const Arguments& arguments);
absl::Status Create(const client::Client& client, const Arguments& arguments);
absl::Status Set(const client::Client& client, const Arguments& arguments);
absl::Status Remove(const client::Client& client, const Arguments& arguments);
absl::Status Health(const client::Client& client, const Arguments& arguments);

}  // namespace gradserve::cli
