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
  std::string mode;
  std::string durability;
  std::optional<std::string> tag;
  std::string file;
  bool yes = false;
  bool delete_tag = false;
  bool salvage = false;
  bool state = false;
  bool overwrite = false;
  double interval = 1;
  size_t count = 0;
};

absl::Status List(const client::Client& client, const Arguments& arguments);
absl::Status Show(const client::Client& client, const Arguments& arguments);
absl::Status Create(const client::Client& client, const Arguments& arguments);
absl::Status Set(const client::Client& client, const Arguments& arguments);
absl::Status Checkpoint(const client::Client& client, const Arguments& arguments);
absl::Status Restore(const client::Client& client, const Arguments& arguments);
absl::Status ExportFile(const client::Client& client, const Arguments& arguments);
absl::Status ImportFile(const client::Client& client, const Arguments& arguments);
absl::Status Remove(const client::Client& client, const Arguments& arguments);
absl::Status Watch(const client::Client& client, const Arguments& arguments);

}  // namespace gradserve::cli
