#include "server/optim/rule.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <set>

#include "proto/wire/options.h"
#include "server/optim/reduce.h"
#include "tests/server/optim/reference.h"
#include "tests/support/optimizers.h"

namespace gradserve {
namespace {

using ::testing::HasSubstr;
using Floats = std::vector<float>;

// A tensor with its accumulators, in arrays of exactly its size, so that a sanitizer sees a stray
// access.
struct Subject {
  Subject(v1::Optimizer settings, Floats start)
      : optimizer(std::move(settings)), rule(Rule::Make(optimizer).value()), w(std::move(start)) {
    for (size_t slot = 0; slot < kSlots; ++slot) {
      if (const auto& used = rule->accumulators()[slot])
        slots[slot].assign(w.size(), used->initial);
    }
  }

  // Updates in two calls that meet at `cut`, as two threads would.
  bool Step(const Floats& gradient, Isa isa = BestIsa(), size_t cut = 0) {
    ++steps;
    bool in_range = true;
    for (const auto& [start, end] : {std::pair<size_t, size_t>(0, cut), {cut, w.size()}}) {
      Operands x{.count = end - start, .gradient = gradient.data() + start};
      x.parameter = {w.data() + start, w.data() + start};
      for (size_t slot = 0; slot < kSlots; ++slot) {
        if (slots[slot].empty()) continue;
        x.slots[slot] = {slots[slot].data() + start, slots[slot].data() + start};
      }
      x.step = steps;
      x.isa = isa;
      in_range &= rule->Update(x);
    }
    return in_range;
  }

  std::vector<uint32_t> Bits() const {
    std::vector<uint32_t> bits;
    for (const Floats& values : {w, slots[0], slots[1], slots[2]}) {
      for (const float value : values) bits.push_back(std::bit_cast<uint32_t>(value));
    }
    return bits;
  }

  v1::Optimizer optimizer;
  std::shared_ptr<const Rule> rule;
  Floats w;
  std::array<Floats, kSlots> slots;
  uint64_t steps = 0;
};

Floats Gaussian(size_t count, std::mt19937& random) {
  Floats values(count);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return values;
}

class EachRule : public testing::TestWithParam<std::tuple<Variant, bool>> {
 protected:
  static v1::Optimizer Settings() {
    auto optimizer = Parse<v1::Optimizer>(std::get<0>(GetParam()).optimizer);
    if (std::get<1>(GetParam())) {
      EXPECT_EQ(SetOption(optimizer, "weight_decay", 0.05).ok(), !optimizer.has_assign());
      optimizer.set_maximize(true);
    }
    return optimizer;
  }

  std::mt19937 random_{7};
};

INSTANTIATE_TEST_SUITE_P(, EachRule,
                         testing::Combine(testing::ValuesIn(kVariants), testing::Bool()),
                         [](const auto& info) {
                           return std::get<0>(info.param).name +
                                  std::string(std::get<1>(info.param) ? "_decayed" : "");
                         });

// The tails of a 16-lane vector, with and without a whole vector before them.
constexpr size_t kLongest = 33;

TEST_P(EachRule, FollowsTheReferenceWithTheSameBitsAtEveryLengthOnEveryIsa) {
  const Floats start = Gaussian(kLongest, random_);
  std::vector<Floats> gradients(1000);
  for (Floats& gradient : gradients) gradient = Gaussian(kLongest, random_);
  std::vector<Reference> references;
  for (size_t i = 0; i < kLongest; ++i) {
    references.emplace_back(Subject(Settings(), {}).optimizer, start[i]);
    for (const Floats& gradient : gradients) references[i].Step(gradient[i]);
  }

  for (size_t length = 1; length <= kLongest; ++length) {
    std::set<std::vector<uint32_t>> outcomes;
    for (const Isa isa : SupportedIsas()) {
      Subject subject(Settings(), Floats(start.data(), start.data() + length));
      for (const Floats& gradient : gradients) subject.Step(gradient, isa);
      outcomes.insert(subject.Bits());
      for (size_t i = 0; i < length; ++i) {
        const Reference& expected = references[i];
        ASSERT_NEAR(subject.w[i], expected.w, 3e-5 * std::max(1.0, std::abs(expected.w)));
        size_t used = 0;
        for (size_t slot = 0; slot < kSlots; ++slot) {
          const auto& accumulator = subject.rule->accumulators()[slot];
          if (!accumulator) continue;
          const double value = expected.state.at(std::string(accumulator->name));
          ASSERT_NEAR(subject.slots[slot][i], value, 3e-5 * std::max(1.0, std::abs(value)));
          ++used;
        }
        ASSERT_EQ(used, expected.state.size());
      }
    }
    ASSERT_EQ(outcomes.size(), 1U) << "at length " << length;
  }
}

TEST_P(EachRule, GivesTheSameBitsWhereverATensorIsCut) {
  const Floats start = Gaussian(200, random_);
  Subject whole(Settings(), start);
  Subject cut(Settings(), start);
  for (size_t step = 0; step < start.size(); ++step) {
    Floats gradient = Gaussian(start.size(), random_);
    for (size_t i = 0; i < gradient.size(); ++i) gradient[i] *= std::exp2(-static_cast<float>(i));
    whole.Step(gradient, Isa::kPortable);
    cut.Step(gradient, SupportedIsas()[step % SupportedIsas().size()], step);
  }
  EXPECT_EQ(whole.Bits(), cut.Bits());
}

TEST_P(EachRule, NeverStoresADenormal) {
  Subject subject(Settings(), Floats(20, 1e-37F));
  for (int step = 0; step < 300; ++step) {
    subject.Step(Floats(20, step == 0 ? 1e-18F : 1e-40F));
    for (const uint32_t bits : subject.Bits()) {
      ASSERT_NE(std::fpclassify(std::bit_cast<float>(bits)), FP_SUBNORMAL);
    }
  }
  volatile float tiny = 1e-38F;
  EXPECT_GT(tiny / 4, 0) << "the caller's floating-point mode was not restored";
}

// Each option at an end of its range or at its default.
v1::Optimizer Extreme(v1::Optimizer optimizer, std::mt19937& random) {
  const auto* options = RuleOptions(optimizer)->GetDescriptor();
  for (int i = 0; i < options->field_count(); ++i) {
    const auto* field = options->field(i);
    if (field->type() == google::protobuf::FieldDescriptor::TYPE_BOOL) continue;
    const v1::Bounds& bounds = field->options().GetExtension(v1::bounds);
    const double top = bounds.below_max() ? std::nextafter(bounds.max(), 0) : bounds.max();
    const std::array choices = {bounds.min(), bounds.fallback(), top};
    EXPECT_TRUE(SetOption(optimizer, std::string(field->name()), choices[random() % 3]).ok());
  }
  return optimizer;
}

TEST_P(EachRule, StaysInRangeUnderExtremeSettingsStateAndGradients) {
  const std::array values = {0.0F, 1e-30F, 1.0F, kMaxMagnitude, -kMaxMagnitude};
  int accepted = 0;
  for (int trial = 0; trial < 200; ++trial) {
    v1::Optimizer optimizer = Extreme(Settings(), random_);
    if (!Rule::Make(optimizer).ok()) continue;
    ++accepted;
    Floats gradient(40);
    for (float& value : gradient) value = values[random_() % values.size()];
    Subject subject(optimizer, gradient);
    for (size_t slot = 0; slot < kSlots; ++slot) {
      for (float& value : subject.slots[slot]) {
        const Accumulator& range = *subject.rule->accumulators()[slot];
        value = std::array{range.min, range.max, 0.0F}[random_() % 3];
      }
    }
    for (int step = 0; step < 20; ++step) {
      std::shuffle(gradient.begin(), gradient.end(), random_);
      subject.Step(gradient);
      ASSERT_TRUE(WithinBound(subject.w)) << optimizer.ShortDebugString();
      for (size_t slot = 0; slot < kSlots; ++slot) {
        for (const float value : subject.slots[slot]) {
          const Accumulator& range = *subject.rule->accumulators()[slot];
          ASSERT_TRUE(value >= range.min && value <= range.max)
              << range.name << " is " << value << " under " << optimizer.ShortDebugString();
        }
      }
    }
    Subject idle(optimizer, Floats(20, 0));
    ASSERT_TRUE(idle.Step(Floats(20, 0))) << optimizer.ShortDebugString();
    ASSERT_EQ(idle.w, Floats(20, 0)) << optimizer.ShortDebugString();
  }
  EXPECT_GT(accepted, 20);
}

TEST(Rule, TheVariantsCoverEveryRule) {
  std::set<int> covered;
  for (const Variant& variant : kVariants) {
    covered.insert(Parse<v1::Optimizer>(variant.optimizer).rule_case());
  }
  EXPECT_EQ(std::ssize(covered),
            v1::Optimizer::descriptor()->FindOneofByName("rule")->field_count());
}

TEST(Rule, NesterovIsTheTextbookLookAhead) {
  constexpr double kRate = 0.02;
  constexpr double kMomentum = 0.9;
  for (const double curvature : {0.1, 1.0, 10.0}) {
    Subject subject(Parse<v1::Optimizer>("sgd { lr: 0.02 momentum: 0.9 nesterov: true }"), {3});
    double theta = 3;
    double velocity = 0;
    for (int step = 0; step < 1000; ++step) {
      velocity = kMomentum * velocity - kRate * curvature * (theta + kMomentum * velocity);
      theta += velocity;
      subject.Step({static_cast<float>(curvature * subject.w[0])});
      ASSERT_NEAR(subject.w[0], theta + kMomentum * velocity, 1e-5);
    }
  }
}

TEST(Rule, ADivergingParameterSaturatesAndIsReported) {
  Subject subject(Parse<v1::Optimizer>("sgd { lr: 1e6 }"), {0, 0, 0});
  EXPECT_FALSE(subject.Step({kMaxMagnitude, -kMaxMagnitude, 1}));
  EXPECT_EQ(subject.w, (Floats{-kMaxMagnitude, kMaxMagnitude, -1e6}));
}

TEST(Reduce, TheNormHasTheSameBitsOnEveryIsa) {
  std::mt19937 random(1);
  for (size_t count = 0; count < 200; ++count) {
    const Floats values = Gaussian(count, random);
    double expected = 0;
    for (const double value : values) expected += value * value;
    EXPECT_NEAR(SumOfSquares(values), expected, 1e-11);
    for (const Isa isa : SupportedIsas())
      EXPECT_EQ(SumOfSquares(values, isa), SumOfSquares(values));
  }
}

TEST(Rule, RefusesOptionsOutOfRange) {
  for (const auto& [text, message] : std::vector<std::pair<const char*, const char*>>{
           {"adam { lr: -1 }", "lr is -1; expected a number in [0, 1e+06]"},
           {"adam { beta2: 1 }", "beta2 is 1; expected a number in [0, 1)"},
           {"adagrad { eps: 0 }", "eps is 0"},
           {"lion { weight_decay: nan }", "weight_decay is nan"},
           {"sgd { nesterov: true }", "nesterov needs a momentum"},
           {"", "names no rule"}}) {
    auto optimizer = Parse<v1::Optimizer>(text);
    EXPECT_THAT(std::string(Rule::Make(optimizer).status().message()), HasSubstr(message));
  }
}

}  // namespace
}  // namespace gradserve
