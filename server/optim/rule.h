// An update rule: a pure function over spans. Its state is plain data that the caller owns.
// A Rule is immutable, so threads may share it.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "gradserve/v1/optimizer.pb.h"
#include "proto/wire/isa.h"
#include "proto/wire/magnitude.h"

namespace gradserve {

// One float of state for each parameter. Given values in [min, max], a rule keeps them there.
struct Accumulator {
  std::string_view name;
  float min;
  float max;
  float initial = 0;
  bool one_a_row = false;  // In place of one for each parameter.

  // A moving average of gradients.
  static Accumulator Mean(std::string_view name) {
    return {name, -2 * kMaxMagnitude, 2 * kMaxMagnitude};
  }
  // A decaying sum of gradients or updates.
  static Accumulator Velocity(std::string_view name) { return {name, -0x1p80F, 0x1p80F}; }
  // A sum or average of squares.
  static Accumulator Squares(std::string_view name, double initial = 0) {
    return {name, 0, 0x1p126F, static_cast<float>(initial)};
  }
};

inline constexpr size_t kSlots = 3;

// By slot. A kind of rule gives an accumulator the same slot whatever its options.
using Accumulators = std::array<std::optional<Accumulator>, kSlots>;

// `from` and `to` are the same memory, or do not overlap.
struct Operand {
  const float* from = nullptr;
  float* to = nullptr;
};

struct Operands {
  size_t count = 0;
  const float* gradient = nullptr;  // Within kMaxMagnitude, as `parameter` is.
  float gradient_scale = 1;         // In [-1, 1].
  double rate_factor = 1;           // In [0, 1]. Multiplies the learning rate.
  Operand parameter;
  std::array<Operand, kSlots> slots;
  uint64_t step = 1;     // 1 for a tensor's or a row's first update.
  size_t row_width = 1;  // Divides `count`. Only an accumulator that is one a row needs it.
  Isa isa = BestIsa();
};

class Rule {
 public:
  // Fills in the defaults of `optimizer`, or says which option is out of range.
  static absl::StatusOr<std::shared_ptr<const Rule>> Make(v1::Optimizer& optimizer);

  virtual ~Rule() = default;

  const Accumulators& accumulators() const { return accumulators_; }
  // False if what is pushed is the new value itself.
  virtual bool takes_gradients() const { return true; }
  // False if `Operands::step` makes no difference, so that any rows can share a call.
  virtual bool counts_steps() const { return true; }

  // Updates in one pass, and never stores a NaN or an infinity. Returns false if a parameter
  // saturated at kMaxMagnitude.
  bool Update(Operands operands) const;

 protected:
  explicit Rule(const Accumulators& accumulators) : accumulators_(accumulators) {}

 private:
  virtual bool Run(const Operands& operands) const = 0;
  // Refuses options that are each in range but wrong together.
  virtual absl::Status Check() const { return absl::OkStatus(); }

  Accumulators accumulators_;
  bool maximize_ = false;
};

// Calls `visit(slot, accumulator)` for each accumulator that `rule` uses.
void ForEachAccumulator(const Rule& rule, const auto& visit) {
  for (size_t slot = 0; slot < kSlots; ++slot) {
    if (const auto& accumulator = rule.accumulators()[slot]) visit(slot, *accumulator);
  }
}

// Makes `Rule::Make` build a `Kind` from the options message `Options`. A rule's file defines one.
struct RuleRegistration {
  using DescriptorOf = const google::protobuf::Descriptor* (*)();
  using Factory = std::shared_ptr<Rule> (*)(const google::protobuf::Message&);

  template <typename Options, typename Kind>
  static RuleRegistration Of() {
    return {&Options::descriptor,
            [](const google::protobuf::Message& options) -> std::shared_ptr<Rule> {
              return std::make_shared<Kind>(static_cast<const Options&>(options));
            }};
  }

  RuleRegistration(DescriptorOf descriptor, Factory factory);
};

}  // namespace gradserve
