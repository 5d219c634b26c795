// A change other than a step, which a Session or a Client can make.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/cpp/request.h"
#include "client/cpp/tensor.h"

namespace gradserve::client {

// As v1::TableRecords, with their data.
struct Records {
  v1::TableRecords description;
  Generated data;
};

// As v1::EditRequest.
struct Edit {
  v1::Settings set;
  std::vector<Input> add;
  std::vector<Input> load;
  std::optional<uint64_t> step;
  std::optional<uint64_t> if_version;
  Progress progress;
  std::vector<v1::Table> tables;
  std::vector<Rows> load_rows;
  bool only_new_rows = false;
  std::vector<Records> records;
};

absl::Status Encode(const std::string& session, const Edit& edit, Request& request);

// A change of `options` in one group of `current`, or else wherever the session has the option.
// The group "" is the default optimizer.
absl::StatusOr<v1::Settings> ChangeOf(const v1::Settings& current,
                                      const std::optional<std::string>& group,
                                      const std::vector<std::pair<std::string, double>>& options);

}  // namespace gradserve::client
