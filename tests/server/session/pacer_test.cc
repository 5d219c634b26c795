// When each kind of wait ends, to the millisecond of a fake clock.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_format.h"
#include "tests/support/optimizers.h"
#include "tests/support/world.h"

namespace gradserve {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;
using testing::ElementsAre;

// Worker n is called "n", and has stream n. Worker 0 makes unary calls.
class PacerTest : public testing::Test {
 protected:
  void Open(const std::string& settings, std::initializer_list<int> workers) {
    for (const int worker : workers) {
      const std::string request = absl::StrFormat(
          "open { session: 's' worker: '%d' settings { optimizer { sgd { lr: 1 } } groups { key: "
          "'kept' value { assign {} } } %s } "
          "tensors { name: 'a' zeros: true } tensors { name: 'b' zeros: true } tensors { name: "
          "'kept' group: 'kept' zeros: true } }",
          worker, settings);
      ASSERT_TRUE(world_.Send(Parse<v1::ExchangeRequest>(request), {}, worker)->ok());
    }
  }

  std::shared_ptr<Outcome> Push(int worker, const std::string& fields = "tensor_ids: 0",
                                const std::vector<float>& values = {-1}) {
    const std::string request =
        absl::StrFormat("step { session: 's' identity { worker: '%d' sequence: %d } %s }", worker,
                        ++sequence_, fields);
    auto outcome = world_.Send(Parse<v1::ExchangeRequest>(request), values, worker);
    world_.Pass({});
    return outcome;
  }

  void ExpectAnsweredAfter(const Outcome& outcome, Clock::duration time) {
    world_.Pass(time - milliseconds(1));
    EXPECT_EQ(outcome.replies, 0);
    world_.Pass(milliseconds(1));
    EXPECT_EQ(outcome.replies, 1);
  }

  ThreadPool pool_{1};
  World world_{pool_};
  int sequence_ = 0;
};

TEST_F(PacerTest, ARoundIsTheWeightedMeanAndAMissingGradientIsZero) {
  Open("mode { sync { workers: 3 } }", {1, 2, 3});
  const auto first = Push(1, "tensor_ids: [2, 1, 0] weight: 10", {8, -8, -1});
  Push(2, "tensor_ids: [0, 2] weight: 30", {-5, 4});
  EXPECT_EQ(first->replies, 0);
  EXPECT_THAT(Push(3, "tensor_ids: 0 weight: 40", {-2})->values, ElementsAre(3, 1, 5));
  EXPECT_THAT(first->values, ElementsAre(3, 1, 5));
}

TEST_F(PacerTest, ATensorMayBeAddedInMidRound) {
  Open("mode { sync { workers: 2 } }", {1, 2});
  Push(1);
  ASSERT_TRUE(
      world_
          .Send(Parse<v1::ExchangeRequest>("edit { session: 's' add { name: 'c' zeros: true } }"))
          ->ok());
  EXPECT_THAT(Push(2, "tensor_ids: [0, 3] based_on: 0", {-3, -8})->values, ElementsAre(2, 0, 0, 4));
}

TEST_F(PacerTest, ClippingScalesTheMeanAndLeavesBuffersAlone) {
  Open("mode { sync { workers: 2 } } clip_norm: 1", {1, 2});
  Push(1, "tensor_ids: [0, 2]", {-6, 100});
  EXPECT_THAT(Push(2, "tensor_ids: 1", {-8})->values,
              ElementsAre(testing::FloatNear(0.6, 1e-6), testing::FloatNear(0.8, 1e-6), 100));
}

TEST_F(PacerTest, TheFirstRoundWaitsForItsWorkersAndThenSaysHowManyCame) {
  Open("mode { sync { workers: 3 quorum: 1 } }", {1, 2});
  const auto push = Push(1);
  ExpectAnsweredAfter(*push, seconds(600));
  EXPECT_THAT(push->header.error().message(),
              testing::HasSubstr("for 3 workers, but only 2 joined"));
}

TEST_F(PacerTest, AQuorumClosesAfterAGraceAndTheLateGradientIsDropped) {
  Open("mode { sync { workers: 3 quorum: 2 } }", {1, 2, 3});
  Push(1);
  world_.Pass(seconds(10));
  ExpectAnsweredAfter(*Push(2), seconds(2));
  const auto late = Push(3, "tensor_ids: 0 based_on: 0");
  EXPECT_EQ(late->header.step().outcome(), v1::OUTCOME_DROPPED);
  EXPECT_THAT(late->values, ElementsAre(1, 0, 0));
}

TEST_F(PacerTest, FewerThanTheQuorumGoOnAtOnceWhenTheRestHaveLeft) {
  Open("mode { sync { workers: 3 quorum: 3 } }", {1, 2, 3});
  const auto push = Push(1);
  world_.Disconnect(2);
  world_.Send(Parse<v1::ExchangeRequest>("close { session: 's' identity { worker: '3' } }"));
  EXPECT_TRUE(push->ok());
}

TEST_F(PacerTest, ARefusedOrSkippedStepDoesNotStallTheRound) {
  Open("mode { sync { workers: 3 } }", {1, 2, 3});
  const auto push = Push(1);
  EXPECT_FALSE(Push(2, "tensor_ids: 0", {NAN})->ok());
  EXPECT_THAT(Push(3, "skip: true", {})->values, ElementsAre(1, 0, 0));
  EXPECT_TRUE(push->ok());
}

class EitherPacedMode : public PacerTest, public testing::WithParamInterface<const char*> {};

INSTANTIATE_TEST_SUITE_P(, EitherPacedMode,
                         testing::Values("mode { sync { workers: 2 } }",
                                         "mode { stale { slack: 0 } }"));

TEST_P(EitherPacedMode, AHungWorkerIsNamedAndWaitedForOnlyOnce) {
  Open(GetParam(), {1, 2});
  const auto push = Push(1);
  ExpectAnsweredAfter(*push, seconds(600));
  EXPECT_THAT(push->header.step().missing(), ElementsAre("2"));
  world_.Send(Parse<v1::ExchangeRequest>("heartbeat { session: 's' identity { worker: '2' } }"), {},
              2);
  EXPECT_TRUE(Push(1)->ok());

  EXPECT_EQ(Push(2, "tensor_ids: 0 based_on: 0")->header.step().outcome(), v1::OUTCOME_DROPPED);
  EXPECT_EQ(Push(1)->replies, 0);
}

TEST_P(EitherPacedMode, AUnaryWorkerIsWaitedForUntilItsLeaseRunsOut) {
  Open(GetParam(), {0, 1});
  const auto push = Push(1);
  world_.Pass(seconds(20));
  world_.Send(Parse<v1::ExchangeRequest>("heartbeat { session: 's' identity { worker: '0' } }"));
  ExpectAnsweredAfter(*push, World::kLease);
}

TEST_P(EitherPacedMode, AfterARestartMembersGetOneLeaseAndThoseWhoHadLeftNone) {
  Open(GetParam(), {1, 2, 3});
  world_.Disconnect(3);
  world_.Restart();
  const auto first = Push(1);
  EXPECT_EQ(first->replies, 0);
  Push(2);
  EXPECT_TRUE(first->ok());
  world_.Restart();
  ExpectAnsweredAfter(*Push(1), World::kLease);
}

}  // namespace
}  // namespace gradserve
