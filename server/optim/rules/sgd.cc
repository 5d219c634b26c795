// w ← w − ηg, or with momentum μ and dampening τ:
//   b ← μb + (1 − τ)g, except that b starts as g
//   w ← w − ηb, or for Nesterov w ← w − η(g + μb)
// As in PyTorch, Nesterov's stored w is the textbook's look-ahead point.
#include "server/optim/fuse.h"

namespace gradserve {
namespace {

class Sgd final : public Rule {
 public:
  explicit Sgd(const v1::Sgd& options)
      : Rule(options.momentum() != 0 ? Accumulators{Accumulator::Velocity("momentum_buffer")}
                                     : Accumulators{}),
        options_(options) {}

  bool counts_steps() const override { return options_.dampening() != 0; }

 private:
  absl::Status Check() const override {
    if (options_.nesterov() && (options_.momentum() == 0 || options_.dampening() != 0)) {
      return absl::InvalidArgumentError("nesterov needs a momentum above 0 and no dampening");
    }
    return absl::OkStatus();
  }

  bool Run(const Operands& operands) const override {
    const auto lr = static_cast<float>(operands.rate_factor * options_.lr());
    const Decay decay = Decay::Coupled(options_.weight_decay());
    if (options_.momentum() == 0) {
      return Fuse<>(operands, decay, [=](float g, State&) { return lr * g; });
    }
    const auto momentum = static_cast<float>(options_.momentum());
    const auto gain = static_cast<float>(operands.step == 1 ? 1 : 1 - options_.dampening());
    const float of_gradient = options_.nesterov() ? 1 : 0;
    const float of_buffer = options_.nesterov() ? momentum : 1;
    return Fuse<0>(operands, decay, [=](float g, State& state) {
      state[0] = momentum * state[0] + gain * g;
      return lr * (of_gradient * g + of_buffer * state[0]);
    });
  }

  v1::Sgd options_;
};

const auto kRegistration = RuleRegistration::Of<v1::Sgd, Sgd>();

}  // namespace
}  // namespace gradserve
