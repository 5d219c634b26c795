// G ← G + the mean of g² over the row
// w ← w − ηg / √(G + ε)
#include <numeric>

#include "server/optim/fuse.h"

namespace gradserve {
namespace {

class RowAdaGrad final : public Rule {
 public:
  explicit RowAdaGrad(const v1::RowAdaGrad& options) : Rule({Sum()}), options_(options) {}

  bool counts_steps() const override { return false; }

 private:
  static Accumulator Sum() {
    Accumulator sum = Accumulator::Squares("sum");
    sum.one_a_row = true;
    return sum;
  }

  static float MeanSquare(const Operands& row, Decay decay) {
    return Vectorized(row.isa, [&] {
      const auto square = [&](size_t i) {
        const float g =
            Saturate(row.gradient_scale * row.gradient[i] + decay.added * row.parameter.from[i]);
        return g * g;
      };
      // Fixed lanes, so that the order of the additions does not depend on the vector's width.
      constexpr size_t kLanes = 16;
      std::array<float, kLanes> lanes{};
      size_t i = 0;
      for (; i + kLanes <= row.count; i += kLanes) {
        for (size_t lane = 0; lane < kLanes; ++lane) lanes[lane] += square(i + lane);
      }
      float sum = i == 0 ? 0 : std::accumulate(lanes.begin(), lanes.end(), 0.0F);
      for (; i < row.count; ++i) sum += square(i);
      return sum / static_cast<float>(row.count);
    });
  }

  bool Run(const Operands& operands) const override {
    const auto lr = static_cast<float>(operands.rate_factor * options_.lr());
    const SafeRoot root(options_.eps(), /*eps_in_sqrt=*/true);
    const Decay decay = Decay::Coupled(options_.weight_decay());
    Operands row = operands;
    row.count = operands.row_width;
    bool in_range = true;
    for (size_t i = 0; i * row.count < operands.count; ++i) {
      const size_t start = i * row.count;
      row.gradient = operands.gradient + start;
      row.parameter = {operands.parameter.from + start, operands.parameter.to + start};
      const float sum = operands.slots[0].from[i] + MeanSquare(row, decay);
      operands.slots[0].to[i] = sum;
      in_range &= Fuse<>(row, decay, [rate = lr / root(sum)](float g, State&) { return rate * g; });
    }
    return in_range;
  }

  v1::RowAdaGrad options_;
};

const auto kRegistration = RuleRegistration::Of<v1::RowAdaGrad, RowAdaGrad>();

}  // namespace
}  // namespace gradserve
