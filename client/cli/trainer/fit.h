// Trains one model through one session, and tests it.
#pragma once

#include <optional>
#include <string>

#include "client/cli/trainer/dataset.h"
#include "client/cpp/client.h"

namespace gradserve::trainer {

struct Fitted {
  ModelSpec spec;
  std::string optimizer;
  double rate = 0;
  size_t batch = 0;
  size_t passes = 0;
  size_t steps = 0;
  double seconds = 0;
  bool diverged = false;
  Tally train;  // Of the last pass, each batch before its update.
  Tally test;
  std::optional<size_t> nonzero_weights;  // With an L1 penalty.
};

// Creates `session`, or joins it and takes its model's spec.
absl::StatusOr<Fitted> Fit(const client::Client& client, const std::string& session,
                           const v1::Optimizer& rule, Dataset& data, const Options& options);

}  // namespace gradserve::trainer
