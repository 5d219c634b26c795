// E ← γE + (1 − γ)g²
// u = g / √(E + ε), where PyTorch divides by √E + ε (eps_in_sqrt = false)
// Centered: a ← γa + (1 − γ)g, and max(E − a², 0) stands in for E. PyTorch has no max, and can
// take the root of a negative number.
// w ← w − ηu, or with momentum μ: b ← μb + u; w ← w − ηb
#include "server/optim/fuse.h"

namespace gradserve {
namespace {

enum Slot : size_t { kSquares, kVelocity, kMean };

class RmsProp final : public Rule {
 public:
  explicit RmsProp(const v1::RmsProp& options) : Rule(Needed(options)), options_(options) {}

  bool counts_steps() const override { return false; }

 private:
  static Accumulators Needed(const v1::RmsProp& options) {
    Accumulators needed = {Accumulator::Squares("square_avg", options.initial_accumulator())};
    if (options.momentum() != 0) needed[kVelocity] = Accumulator::Velocity("momentum_buffer");
    if (options.centered()) needed[kMean] = Accumulator::Mean("grad_avg");
    return needed;
  }

  bool Run(const Operands& operands) const override {
    if (options_.momentum() == 0) {
      return options_.centered() ? RunWith<kMean>(operands) : RunWith<>(operands);
    }
    return options_.centered() ? RunWith<kVelocity, kMean>(operands) : RunWith<kVelocity>(operands);
  }

  template <size_t... Extra>
  bool RunWith(const Operands& operands) const {
    const auto lr = static_cast<float>(operands.rate_factor * options_.lr());
    const auto momentum = static_cast<float>(options_.momentum());
    const Average average(options_.rho());
    const SafeRoot root(options_.eps(), options_.eps_in_sqrt());
    const Decay decay = Decay::Coupled(options_.weight_decay());
    return Fuse<kSquares, Extra...>(operands, decay, [=](float g, State& state) {
      float variance = state[kSquares] = average.Squares(state[kSquares], g);
      if constexpr (((Extra == kMean) || ...)) {
        state[kMean] = average.Mean(state[kMean], g);
        variance = Max(variance - state[kMean] * state[kMean], 0);
      }
      float update = g / root(variance);
      if constexpr (((Extra == kVelocity) || ...)) {
        update = state[kVelocity] = Saturate(momentum * state[kVelocity] + update);
      }
      return lr * update;
    });
  }

  v1::RmsProp options_;
};

const auto kRegistration = RuleRegistration::Of<v1::RmsProp, RmsProp>();

}  // namespace
}  // namespace gradserve
