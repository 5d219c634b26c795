// The update rules as their papers and PyTorch's documentation give them: one parameter, in double.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <string>

#include "gradserve/v1/optimizer.pb.h"

namespace gradserve {

class Reference {
 public:
  // `optimizer` has its defaults filled in.
  Reference(v1::Optimizer optimizer, double start) : w(start), optimizer_(std::move(optimizer)) {}

  void Step(double g) {
    ++t_;
    if (optimizer_.has_assign()) w = g;
    if (optimizer_.maximize()) g = -g;
    if (optimizer_.has_sgd()) Sgd(optimizer_.sgd(), g);
    if (optimizer_.has_adagrad()) AdaGrad(optimizer_.adagrad(), g);
    if (optimizer_.has_rmsprop()) RmsProp(optimizer_.rmsprop(), g);
    if (optimizer_.has_adadelta()) Adadelta(optimizer_.adadelta(), g);
    if (optimizer_.has_ftrl()) Ftrl(optimizer_.ftrl(), g);
    if (optimizer_.has_rowadagrad()) RowAdaGrad(optimizer_.rowadagrad(), g);
    if (optimizer_.has_lion()) Lion(optimizer_.lion(), g);
    if (optimizer_.has_adam()) Adam(optimizer_.adam(), g + optimizer_.adam().weight_decay() * w);
    if (optimizer_.has_adamw()) {
      w -= optimizer_.adamw().lr() * optimizer_.adamw().weight_decay() * w;
      Adam(optimizer_.adamw(), g);
    }
  }

  double w;
  std::map<std::string, double> state;

 private:
  static double Root(const auto& o, double x) {
    return o.eps_in_sqrt() ? std::sqrt(x + o.eps()) : std::sqrt(x) + o.eps();
  }
  double Average(const char* name, double rate, double value) {
    return state[name] = rate * state[name] + (1 - rate) * value;
  }

  void Sgd(const v1::Sgd& o, double g) {
    g += o.weight_decay() * w;
    if (o.momentum() != 0) {
      double& b = state["momentum_buffer"];
      b = t_ == 1 ? g : o.momentum() * b + (1 - o.dampening()) * g;
      g = o.nesterov() ? g + o.momentum() * b : b;
    }
    w -= o.lr() * g;
  }

  void AdaGrad(const v1::AdaGrad& o, double g) {
    g += o.weight_decay() * w;
    state.try_emplace("sum", o.initial_accumulator());
    w -= o.lr() / (1 + (t_ - 1) * o.lr_decay()) * g / Root(o, state["sum"] += g * g);
  }

  void RmsProp(const v1::RmsProp& o, double g) {
    g += o.weight_decay() * w;
    state.try_emplace("square_avg", o.initial_accumulator());
    double variance = Average("square_avg", o.rho(), g * g);
    if (o.centered()) variance -= std::pow(Average("grad_avg", o.rho(), g), 2);
    double update = g / Root(o, std::max(variance, 0.0));
    if (o.momentum() != 0) {
      update = state["momentum_buffer"] = o.momentum() * state["momentum_buffer"] + update;
    }
    w -= o.lr() * update;
  }

  void Adadelta(const v1::Adadelta& o, double g) {
    g += o.weight_decay() * w;
    const double update = std::sqrt(state["acc_delta"] + o.eps()) /
                          std::sqrt(Average("square_avg", o.rho(), g * g) + o.eps()) * g;
    Average("acc_delta", o.rho(), update * update);
    w -= o.lr() * update;
  }

  void Adam(const auto& o, double g) {
    const double m = Average("exp_avg", o.beta1(), g);
    double v = Average("exp_avg_sq", o.beta2(), g * g);
    if (o.amsgrad()) v = state["max_exp_avg_sq"] = std::max(state["max_exp_avg_sq"], v);
    const double correction = std::sqrt(1 - std::pow(o.beta2(), t_));
    const double root = o.eps_before_correction() ? (std::sqrt(v) + o.eps()) / correction
                                                  : std::sqrt(v) / correction + o.eps();
    w -= o.lr() * (m / (1 - std::pow(o.beta1(), t_))) / root;
  }

  void Ftrl(const v1::Ftrl& o, double g) {
    g += o.weight_decay() * w;
    const double old = state.try_emplace("sum", o.initial_accumulator()).first->second;
    const double n = state["sum"] += g * g;
    const double z = state["linear"] += g - w * (std::sqrt(n) - std::sqrt(old)) / o.lr();
    w = std::abs(z) <= o.l1()
            ? 0
            : (std::copysign(o.l1(), z) - z) / ((std::sqrt(n) + o.beta()) / o.lr() + 2 * o.l2());
  }

  // For a row of one value.
  void RowAdaGrad(const v1::RowAdaGrad& o, double g) {
    g += o.weight_decay() * w;
    w -= o.lr() * g / std::sqrt((state["sum"] += g * g) + o.eps());
  }

  void Lion(const v1::Lion& o, double g) {
    const double c = o.beta1() * state["exp_avg"] + (1 - o.beta1()) * g;
    const double sign = static_cast<double>(c > 0) - static_cast<double>(c < 0);
    w -= o.lr() * (sign + o.weight_decay() * w);
    Average("exp_avg", o.beta2(), g);
  }

  v1::Optimizer optimizer_;
  double t_ = 0;
};

}  // namespace gradserve
