// w ← g
#include "server/optim/fuse.h"

namespace gradserve {
namespace {

class Assign final : public Rule {
 public:
  explicit Assign(const v1::Assign& /*options*/) : Rule({}) {}

  bool takes_gradients() const override { return false; }
  bool counts_steps() const override { return false; }

 private:
  bool Run(const Operands& operands) const override {
    Operands unscaled = operands;  // Clipping and `maximize` are for gradients.
    unscaled.gradient_scale = 1;
    return Fuse<>(unscaled, {}, [](float value, State&, float) { return value; });
  }
};

const auto kRegistration = RuleRegistration::Of<v1::Assign, Assign>();

}  // namespace
}  // namespace gradserve
