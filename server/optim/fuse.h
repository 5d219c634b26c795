// The one loop that every rule runs in. A rule supplies the arithmetic for a single parameter.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "server/optim/rule.h"

namespace gradserve {

// One parameter's accumulators, by slot.
using State = std::array<float, kSlots>;

struct Decay {
  float added = 0;  // g ← g + added·w
  float kept = 1;   // w ← kept·w

  static Decay Coupled(double weight_decay) { return {.added = static_cast<float>(weight_decay)}; }
  static Decay Decoupled(double lr, double weight_decay) {
    return {.kept = static_cast<float>(1 - lr * weight_decay)};
  }
};

// These two compare bits as integers, which takes one vector instruction. GCC turns a comparison of
// floats into a chain of masks that halves the speed of a rule.

// `b` is not negative.
inline float Max(float a, float b) {
  const auto left = std::bit_cast<int32_t>(a);
  const auto right = std::bit_cast<int32_t>(b);
  return std::bit_cast<float>(left > right ? left : right);
}

inline float Saturate(float value, float bound = kMaxMagnitude) {
  const int32_t limit = MagnitudeBits(bound);
  const int32_t magnitude = MagnitudeBits(value);
  const int32_t sign = std::bit_cast<int32_t>(value) & INT32_MIN;
  return std::bit_cast<float>((magnitude < limit ? magnitude : limit) | sign);
}

// A moving average that keeps the share `rate` of its old value.
class Average {
 public:
  explicit Average(double rate)
      : old_share_(static_cast<float>(rate)), new_share_(static_cast<float>(1 - rate)) {}

  // This form cannot leave the range of its inputs, however the two shares were rounded.
  float Mean(float mean, float value) const { return mean + new_share_ * (value - mean); }
  float Squares(float mean, float value) const {
    return old_share_ * mean + new_share_ * value * value;
  }

 private:
  float old_share_;
  float new_share_;
};

// √(x + ε) or √x + ε.
class SafeRoot {
 public:
  SafeRoot(double eps, bool eps_in_sqrt)
      : inside_(eps_in_sqrt ? static_cast<float>(eps) : 0),
        outside_(eps_in_sqrt ? 0 : static_cast<float>(eps)) {}

  float operator()(float x) const { return std::sqrt(x + inside_) + outside_; }

 private:
  float inside_;
  float outside_;
};

namespace fuse_internal {

// Returns the largest magnitude stored.
template <bool kAddDecay, size_t... Used>
int32_t Pass(const Operands& operands, Decay decay, const auto& descend) {
  return Vectorized(operands.isa, [&] {
    // Local copies, so that the compiler sees that the stores leave them alone.
    const Operands x = operands;
    const Decay local_decay = decay;
    const auto local_descend = descend;
    int32_t largest = 0;
    GS_INDEPENDENT_ITERATIONS
    for (size_t i = 0; i < x.count; ++i) {
      const float w = x.parameter.from[i];
      float g = x.gradient_scale * x.gradient[i];
      if constexpr (kAddDecay) g = Saturate(g + local_decay.added * w);
      State state{};
      ((state[Used] = x.slots[Used].from[i]), ...);
      float updated = 0;
      if constexpr (std::is_invocable_v<decltype(local_descend), float, State&, float>) {
        updated = local_descend(g, state, w);
      } else {
        updated = local_decay.kept * w - local_descend(g, state);
      }
      ((x.slots[Used].to[i] = state[Used]), ...);
      x.parameter.to[i] = updated;
      const int32_t magnitude = MagnitudeBits(updated);
      largest = magnitude > largest ? magnitude : largest;
    }
    return largest;
  });
}

}  // namespace fuse_internal

// Runs `descend(g, state)` on each parameter, and subtracts what it returns. `Used` lists the slots
// that it touches. One that also takes w returns the new w. It may return an infinity, which
// saturates, but never a NaN.
template <size_t... Used>
bool Fuse(const Operands& operands, Decay decay, const auto& descend) {
  const int32_t largest = decay.added != 0
                              ? fuse_internal::Pass<true, Used...>(operands, decay, descend)
                              : fuse_internal::Pass<false, Used...>(operands, decay, descend);
  if (largest < MagnitudeBits(kMaxMagnitude)) return true;
  for (float& w : std::span(operands.parameter.to, operands.count)) w = Saturate(w);
  return false;
}

}  // namespace gradserve
