// m ← β₁m + (1 − β₁)g
// v ← β₂v + (1 − β₂)g²
// w ← w − η·m/(1 − β₁ᵗ) / (√(v/(1 − β₂ᵗ)) + ε), as in PyTorch
// AMSGrad divides by the largest v so far. AdamW decays w itself: w ← (1 − ηλ)w.
// SparseAdam divides by (√v + ε) / √(1 − β₂ᵗ) instead (eps_before_correction).
#include <type_traits>

#include "server/optim/fuse.h"
#include "server/optim/schedule.h"

namespace gradserve {
namespace {

enum Slot : size_t { kMean, kSquares, kLargestSquares };

template <typename Options>
class Adam final : public Rule {
 public:
  explicit Adam(const Options& options) : Rule(Needed(options)), options_(options) {}

 private:
  static Accumulators Needed(const Options& options) {
    Accumulators needed = {Accumulator::Mean("exp_avg"), Accumulator::Squares("exp_avg_sq")};
    if (options.amsgrad()) needed[kLargestSquares] = Accumulator::Squares("max_exp_avg_sq");
    return needed;
  }

  bool Run(const Operands& operands) const override {
    return options_.amsgrad() ? RunWith<kLargestSquares>(operands) : RunWith<>(operands);
  }

  template <size_t... Extra>
  bool RunWith(const Operands& operands) const {
    const uint64_t step = operands.step;
    const auto rate = static_cast<float>(operands.rate_factor * options_.lr() /
                                         (1 - Power(options_.beta1(), step)));
    const auto unbias = static_cast<float>(1 / std::sqrt(1 - Power(options_.beta2(), step)));
    const auto eps =
        static_cast<float>(options_.eps()) * (options_.eps_before_correction() ? unbias : 1);
    const Average first(options_.beta1());
    const Average second(options_.beta2());
    const Decay decay =
        std::is_same_v<Options, v1::AdamW>
            ? Decay::Decoupled(operands.rate_factor * options_.lr(), options_.weight_decay())
            : Decay::Coupled(options_.weight_decay());
    return Fuse<kMean, kSquares, Extra...>(operands, decay, [=](float g, State& state) {
      state[kMean] = first.Mean(state[kMean], g);
      float squares = state[kSquares] = second.Squares(state[kSquares], g);
      if constexpr (sizeof...(Extra) != 0) {
        squares = state[kLargestSquares] = Max(state[kLargestSquares], squares);
      }
      return rate * (state[kMean] / (std::sqrt(squares) * unbias + eps));
    });
  }

  Options options_;
};

const auto kAdam = RuleRegistration::Of<v1::Adam, Adam<v1::Adam>>();
const auto kAdamW = RuleRegistration::Of<v1::AdamW, Adam<v1::AdamW>>();

}  // namespace
}  // namespace gradserve
