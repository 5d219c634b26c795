// E ← ρE + (1 − ρ)g²
// u = g·√(D + ε) / √(E + ε)
// D ← ρD + (1 − ρ)u²
// w ← w − ηu, as in PyTorch
#include "server/optim/fuse.h"

namespace gradserve {
namespace {

enum Slot : size_t { kGradients, kUpdates };

class Adadelta final : public Rule {
 public:
  explicit Adadelta(const v1::Adadelta& options)
      : Rule({Accumulator::Squares("square_avg"), Accumulator::Squares("acc_delta")}),
        options_(options) {}

  bool counts_steps() const override { return false; }

 private:
  bool Run(const Operands& operands) const override {
    const auto lr = static_cast<float>(operands.rate_factor * options_.lr());
    const auto eps = static_cast<float>(options_.eps());
    const Average average(options_.rho());
    const Decay decay = Decay::Coupled(options_.weight_decay());
    return Fuse<kGradients, kUpdates>(operands, decay, [=](float g, State& state) {
      state[kGradients] = average.Squares(state[kGradients], g);
      // One root, since roots set the pace. The ratio is capped so that a zero g cannot meet
      // infinity.
      const float ratio = Saturate((state[kUpdates] + eps) / (state[kGradients] + eps), 0x1p127F);
      const float update = Saturate(std::sqrt(ratio) * g);
      state[kUpdates] = average.Squares(state[kUpdates], update);
      return lr * update;
    });
  }

  v1::Adadelta options_;
};

const auto kRegistration = RuleRegistration::Of<v1::Adadelta, Adadelta>();

}  // namespace
}  // namespace gradserve
