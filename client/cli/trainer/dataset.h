// The training rows and the held-out ones, read and encoded, and the model that suits them.
#pragma once

#include <memory>
#include <optional>

#include "client/cli/trainer/commands.h"
#include "client/cli/trainer/example_store.h"
#include "client/cli/trainer/objective.h"

namespace gradserve::trainer {

struct Dataset {
  // Without a test file, holds out rows by a hash of their number.
  static absl::StatusOr<std::unique_ptr<Dataset>> Read(const Options& options);

  // For a session that is yet to be created.
  absl::StatusOr<ModelSpec> Propose(const Options& options) const;
  // Whether these files can train and test a model, which another trainer may have proposed.
  absl::Status CheckFits(const ModelSpec& spec) const;

  const Labels& held_out_labels() const { return test_labels ? *test_labels : labels; }

  Labels labels;
  ExampleStore train;
  ExampleStore test;
  std::optional<Labels> test_labels;
  Vocabulary vocabulary;
  FileForm form;
};

}  // namespace gradserve::trainer
