// These take gigabytes, and measure memory, so they do not run under a sanitizer.
#include <iostream>

#include "tests/support/served.h"

namespace gradserve::client {
namespace {

class LargeModel : public Served {
 protected:
  LargeModel() : Served(std::vector<std::string>{}) {}

  // `columns` counts parameters and accumulators.
  void ExpectPeakWithinBound(int64_t count, int columns) const {
    const double needed = 4.0 * static_cast<double>(count) * (columns + 1);
    const double bound = 1.1 * needed + (64 << 20);
    std::cout << "peak " << (server_.PeakBytes() >> 20) << " MiB of " << bound / (1 << 20) << "\n";
    EXPECT_LE(server_.PeakBytes(), bound);
  }
};

TEST_F(LargeModel, StepsATensorPastTwoGibibytes) {
  const int64_t count = (int64_t{1} << 29) + 12'345;
  const auto pattern =
      Vector::NullaryExpr(count, [](Eigen::Index i) { return static_cast<float>(i % 1009); });
  Vector values = pattern;
  const std::vector<Input> inputs = {{"w", values}};
  const auto session =
      Open(inputs, "optimizer { sgd { lr: 3 } } durability: DURABILITY_CHECKPOINT");
  ASSERT_OK(session->StepInto(inputs, std::vector<Output>{{"w", values}}));
  EXPECT_TRUE(values == -2 * pattern);
  ExpectPeakWithinBound(count, 1);
}

TEST_F(LargeModel, AdamNeedsOnlyItsStateAndOneGradient) {
  const Vector gradient = Vector::Random(25 << 20);
  const std::vector<Input> inputs = {{"w", gradient}};
  // A checkpoint holds a snapshot, so these tests are over before one is due.
  const auto session = Open(inputs, "optimizer { adam {} } durability: DURABILITY_CHECKPOINT");
  for (int step = 0; step < 30; ++step) ASSERT_OK(session->Step(inputs).status());
  ExpectPeakWithinBound(gradient.size(), 3);
}

}  // namespace
}  // namespace gradserve::client
