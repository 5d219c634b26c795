// w ← (1 − ηλ)w − η·sign(β₁m + (1 − β₁)g), with sign(0) = 0
// m ← β₂m + (1 − β₂)g
#include "server/optim/fuse.h"

namespace gradserve {
namespace {

class Lion final : public Rule {
 public:
  explicit Lion(const v1::Lion& options)
      : Rule({Accumulator::Mean("exp_avg")}), options_(options) {}

  bool counts_steps() const override { return false; }

 private:
  bool Run(const Operands& operands) const override {
    const auto lr = static_cast<float>(operands.rate_factor * options_.lr());
    const Average for_update(options_.beta1());
    const Average for_memory(options_.beta2());
    const Decay decay =
        Decay::Decoupled(operands.rate_factor * options_.lr(), options_.weight_decay());
    return Fuse<0>(operands, decay, [=](float g, State& state) {
      const float direction = for_update.Mean(state[0], g);
      state[0] = for_memory.Mean(state[0], g);
      return direction == 0 ? 0 : std::copysign(lr, direction);
    });
  }

  v1::Lion options_;
};

const auto kRegistration = RuleRegistration::Of<v1::Lion, Lion>();

}  // namespace
}  // namespace gradserve
