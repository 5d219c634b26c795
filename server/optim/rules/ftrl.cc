// n′ = n + g²
// z ← z + g − w(√n′ − √n)/η
// w ← 0 if |z| ≤ l1, else (l1·sign z − z) / ((√n′ + β)/η + 2·l2), as in Keras
#include <algorithm>

#include "server/optim/fuse.h"

namespace gradserve {
namespace {

enum Slot : size_t { kSquares, kLinear };

class Ftrl final : public Rule {
 public:
  explicit Ftrl(const v1::Ftrl& options)
      : Rule({Accumulator::Squares("sum", options.initial_accumulator()),
              Accumulator::Velocity("linear")}),
        options_(options) {}

  bool counts_steps() const override { return false; }

 private:
  bool Run(const Operands& operands) const override {
    const double lr = operands.rate_factor * options_.lr();
    const auto per_rate = static_cast<float>(1 / std::max(lr, 0x1p-60));
    const auto l1 = static_cast<float>(options_.l1());
    const auto l2 = static_cast<float>(2 * options_.l2());
    const auto beta = static_cast<float>(options_.beta());
    const float bound = accumulators()[kLinear]->max;
    const Decay decay = Decay::Coupled(options_.weight_decay());
    return Fuse<kSquares, kLinear>(operands, decay, [=](float g, State& state, float w) {
      const float old_root = std::sqrt(state[kSquares]);
      const float root = std::sqrt(state[kSquares] += g * g);
      const float z = state[kLinear] =
          Saturate(state[kLinear] + g - w * (root - old_root) * per_rate, bound);
      // The floor keeps a zero z from meeting a zero divisor.
      return (Saturate(z, l1) - z) / Max((root + beta) * per_rate + l2, 0x1p-120F);
    });
  }

  v1::Ftrl options_;
};

const auto kRegistration = RuleRegistration::Of<v1::Ftrl, Ftrl>();

}  // namespace
}  // namespace gradserve
