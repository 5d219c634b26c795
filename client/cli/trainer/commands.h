// gradserve train and gradserve predict. Results go to stdout, and progress to stderr.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/cli/trainer/labels.h"
#include "client/cli/trainer/reader.h"

namespace gradserve::trainer {

// The command line, parsed. docs/trainer.md explains each.
struct Options {
  std::string file;
  std::string test;
  std::string model;
  ReadOptions read;
  bool json = false;
  bool probability = false;

  std::string server;  // Empty for a private one.
  std::optional<std::string> credentials;
  std::string session = "train";
  std::optional<Task> task;
  std::vector<std::string> classes;
  std::vector<std::string> optimizers;
  std::optional<double> rate;
  std::optional<size_t> batch;
  std::optional<size_t> passes;
  size_t workers = 1;
  double l1 = 0;
  double l2 = 0;
  double holdout = 0.1;
  uint64_t seed = 0;
  size_t memory = size_t{1} << 30;
};

absl::Status Train(const Options& options);
absl::Status Predict(const Options& options);

}  // namespace gradserve::trainer
