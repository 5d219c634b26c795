// The settings with which each rule trains a linear model, untuned.
#pragma once

#include <string>

#include "client/cli/trainer/batch.h"
#include "client/cli/trainer/commands.h"
#include "gradserve/v1/session.pb.h"

namespace gradserve::trainer {

class Recipe {
 public:
  Recipe(v1::Optimizer rule, const Options& options, const ModelSpec& spec,
         double mean_square_norm);

  // To create or join the session with.
  const v1::Optimizer& optimizer() const { return optimizer_; }
  // The options that ChangeAt sets.
  static std::vector<std::string> Scheduled() { return {"lr", "l1"}; }
  // The rate falls to zero over the last third. `step` is this trainer's, and `session_step`
  // everyone's.
  v1::Settings ChangeAt(size_t step, size_t steps, uint64_t session_step) const;

  double rate() const { return rate_; }
  // What is left for the gradient to carry.
  Penalty penalty() const { return penalty_; }

 private:
  v1::Optimizer optimizer_;
  v1::Optimizer blank_;  // The rule with no option set.
  double rate_;
  double l1_;
  Penalty penalty_;
};

}  // namespace gradserve::trainer
