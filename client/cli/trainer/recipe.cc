#include "client/cli/trainer/recipe.h"

#include <algorithm>
#include <cmath>

#include "proto/wire/options.h"

namespace gradserve::trainer {
namespace {

double DefaultRate(const v1::Optimizer& rule, const ModelSpec& spec, double mean_square_norm) {
  const auto batch = static_cast<double>(spec.batch);
  switch (rule.rule_case()) {
    case v1::Optimizer::kSgd:
      // Past 2 / norm², squared error can diverge. Log loss cannot, and gains from larger steps.
      return (spec.regression() ? std::min(0.1 * batch, 1.0) : std::min(batch, 32.0)) /
             mean_square_norm;
    case v1::Optimizer::kAdagrad:
    case v1::Optimizer::kRowadagrad:
    case v1::Optimizer::kFtrl:
      // Each feature of a row takes its own step, so long rows need smaller ones.
      return 0.2 * std::sqrt(std::min(32 / mean_square_norm, 1.0));
    case v1::Optimizer::kAdadelta:
      return 5;
    case v1::Optimizer::kLion:
      return 0.01;
    default:
      return 0.02 * std::sqrt(std::min(batch / 32, 1.0));
  }
}

}  // namespace

Recipe::Recipe(v1::Optimizer rule, const Options& options, const ModelSpec& spec,
               double mean_square_norm)
    : optimizer_(rule),
      blank_(std::move(rule)),
      rate_(options.rate.value_or(DefaultRate(blank_, spec, mean_square_norm))),
      l1_(options.l1),
      penalty_{blank_.has_ftrl() ? 0 : static_cast<float>(options.l1),
               static_cast<float>(options.l2)} {
  // The size of one wrong example's gradient. Much smaller ones should not get a whole step.
  const double unit = 1 / static_cast<double>(spec.batch);
  if (blank_.has_adagrad()) optimizer_.mutable_adagrad()->set_eps(unit * unit);
  if (blank_.has_rowadagrad()) optimizer_.mutable_rowadagrad()->set_eps(unit * unit);
  if (blank_.has_rmsprop()) optimizer_.mutable_rmsprop()->set_eps(unit * unit / 100);
  if (blank_.has_adam()) optimizer_.mutable_adam()->set_eps(unit / 10);
  if (blank_.has_adamw()) optimizer_.mutable_adamw()->set_eps(unit / 10);
  if (blank_.has_ftrl()) optimizer_.mutable_ftrl()->set_initial_accumulator(unit * unit);
}

v1::Settings Recipe::ChangeAt(size_t step, size_t steps, uint64_t session_step) const {
  v1::Settings change;
  v1::Optimizer& rule = *change.mutable_optimizer() = blank_;
  if (rule.has_ftrl()) {
    // Its weights are proportional to its rate, which must therefore stay. Its l1 is weighed
    // against the sum of all gradients so far.
    rule.mutable_ftrl()->set_lr(rate_);
    rule.mutable_ftrl()->set_l1(l1_ * static_cast<double>(session_step + 1));
  } else {
    const double left = 1 - static_cast<double>(step) / static_cast<double>(steps);
    SetOption(rule, "lr", rate_ * std::min(3 * left, 1.0)).IgnoreError();
  }
  return change;
}

}  // namespace gradserve::trainer
