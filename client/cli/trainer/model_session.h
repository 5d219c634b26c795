// How a linear model lives in a session.
#pragma once

#include <memory>
#include <string>

#include "client/cli/trainer/dataset.h"
#include "client/cpp/client.h"

namespace gradserve::trainer {

struct ModelSession {
  // Creates the session, or joins it and takes its spec. Either way the first trainer to bring a
  // feature sets its scale.
  static absl::StatusOr<ModelSession> Open(const client::Client& client, const std::string& name,
                                           const v1::Optimizer& rule, Dataset& data,
                                           const Options& options);

  // Of the features that were trained on here.
  absl::StatusOr<size_t> CountNonzeroWeights(const Vocabulary& vocabulary) const;

  ModelSpec spec;
  Scaling scaling;
  std::unique_ptr<client::Session> session;
};

}  // namespace gradserve::trainer
