// G ← G + g²
// w ← w − ηg / √(G + ε), where PyTorch divides by √G + ε (eps_in_sqrt = false)
#include "server/optim/fuse.h"

namespace gradserve {
namespace {

class AdaGrad final : public Rule {
 public:
  explicit AdaGrad(const v1::AdaGrad& options)
      : Rule({Accumulator::Squares("sum", options.initial_accumulator())}), options_(options) {}

  bool counts_steps() const override { return options_.lr_decay() != 0; }

 private:
  bool Run(const Operands& operands) const override {
    const auto lr =
        static_cast<float>(operands.rate_factor * options_.lr() /
                           (1 + static_cast<double>(operands.step - 1) * options_.lr_decay()));
    const SafeRoot root(options_.eps(), options_.eps_in_sqrt());
    return Fuse<0>(operands, Decay::Coupled(options_.weight_decay()), [=](float g, State& state) {
      state[0] += g * g;
      return lr * (g / root(state[0]));
    });
  }

  v1::AdaGrad options_;
};

const auto kRegistration = RuleRegistration::Of<v1::AdaGrad, AdaGrad>();

}  // namespace
}  // namespace gradserve
