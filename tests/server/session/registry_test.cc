// The sessions under threads, without gRPC, so that ThreadSanitizer can watch them.
#include "server/session/registry.h"

#include <gtest/gtest.h>
#include <spdlog/spdlog.h>

#include <future>
#include <thread>

#include "absl/strings/str_format.h"
#include "server/session/limits.h"
#include "tests/support/optimizers.h"

namespace gradserve {
namespace {

// Reads a reply's values as soon as it is told that they are final, as a stream does.
class EagerReplier final : public Replier {
 public:
  void Begin(Reply reply) override { reply_ = std::move(reply); }
  void Progress(size_t floats) override {
    size_t start = 0;
    for (const Segment& segment : reply_.data) {
      if (floats > start && floats <= start + segment.values.size()) {
        early_.push_back(segment.values[floats - start - 1]);
      }
      start += segment.values.size();
    }
  }
  void End(bool /*diverged*/) override {
    for (const float value : early_) EXPECT_EQ(value, reply_.data.front().values.front());
    done.set_value(std::move(reply_));
  }

  void Fail(const absl::Status& cause) override { ADD_FAILURE() << cause; }

  std::promise<Reply> done;

 private:
  Reply reply_;
  std::vector<float> early_;
};

// The value that fills a reply.
std::optional<float> UniformValue(const Reply& reply) {
  const float first = reply.data.at(0).values[0];
  for (const Segment& segment : reply.data) {
    if (std::ranges::count(segment.values, first) != std::ssize(segment.values)) return {};
  }
  return first;
}

class RegistryTest : public testing::Test {
 protected:
  explicit RegistryTest(size_t limit = size_t{1} << 30) : memory_(limit) {
    spdlog::set_level(spdlog::level::err);
  }

  std::future<Reply> Submit(const std::string& request, size_t count = 0, float value = 0) {
    const std::vector<float> values(count, value);
    const auto replier = std::make_shared<EagerReplier>();
    std::future<Reply> reply = replier->done.get_future();
    Call call{Parse<v1::ExchangeRequest>(request),
              Payload(count, memory_.TryReserve(count * sizeof(float)).value())};
    call.payload.Append(std::as_bytes(std::span(values)));
    call.replier = replier;
    registry_.Submit(std::move(call));
    return reply;
  }

  Reply Open(const std::string& worker, size_t count) {
    return Submit(absl::StrFormat("open { session: 's' worker: '%s' settings { optimizer { sgd { "
                                  "lr: 1 } } } tensors { name: 'w' shape: %d zeros: true } }",
                                  worker, count))
        .get();
  }

  std::future<Reply> Step(const std::string& worker, int sequence, size_t count) {
    return Submit(absl::StrFormat(
                      "step { session: 's' tensor_ids: 0 identity { worker: '%s' sequence: %d } }",
                      worker, sequence),
                  count, -1);
  }

  Reply Pull() { return Submit("pull { session: 's' }").get(); }

  // Each of eight workers sends each step twice.
  void ExpectExactSum(size_t count, int steps) {
    Open("reader", count);
    const Reply stalled = Pull();
    {
      std::vector<std::jthread> workers;
      workers.reserve(8);
      for (int i = 0; i < 8; ++i) {
        workers.emplace_back([=, this, worker = std::to_string(i)] {
          Open(worker, count);
          for (int sent = 0; sent < 2 * steps; ++sent) {
            const Reply reply = Step(worker, 1 + sent / 2, count).get();
            const v1::StepResponse& step = reply.header.step();
            ASSERT_EQ(step.outcome(), sent % 2 == 0 ? v1::OUTCOME_APPLIED : v1::OUTCOME_REPEATED);
            ASSERT_EQ(UniformValue(reply), step.snapshot().version());
          }
        });
      }
    }
    EXPECT_EQ(UniformValue(Pull()), 8 * steps);
    EXPECT_EQ(UniformValue(stalled), 0);
  }

  MemoryBudget memory_;
  ThreadPool pool_{3};
  Registry registry_{{memory_, pool_, nullptr, std::chrono::seconds(600)},
                     std::chrono::seconds(600)};
};

TEST_F(RegistryTest, SmallStepsSumExactlyAndRepliesShowOneVersion) { ExpectExactSum(100, 200); }

TEST_F(RegistryTest, LargeStepsSumExactlyAndRepliesShowOneVersion) {
  ExpectExactSum(4 * kBlockFloats + 5, 2);
}

TEST_F(RegistryTest, RemovingASessionFreesItsMemoryOnceRepliesAreGone) {
  Open("a", 1000);
  Reply held = Pull();
  EXPECT_TRUE(Submit("remove { session: 's' }").get().header.has_remove());
  EXPECT_EQ(UniformValue(held), 0);
  held = {};
  registry_.AwaitIdle();
  EXPECT_EQ(memory_.used(), 0U);
  EXPECT_TRUE(registry_.Names("", 10).empty());
}

TEST_F(RegistryTest, AForgottenWorkerIsRefused) {
  for (size_t i = 0; i <= kMaxWorkers; ++i) Open(std::to_string(i), 1);
  EXPECT_EQ(Step("0", 1, 1).get().header.error().reason(), v1::REASON_UNKNOWN_WORKER);
  EXPECT_EQ(Step("1", 1, 1).get().header.step().outcome(), v1::OUTCOME_APPLIED);
}

class TightRegistryTest : public RegistryTest {
 protected:
  // Room for the session's description, its 4,000 bytes and a gradient, but not for a copy too.
  TightRegistryTest() : RegistryTest(14'000) {}
};

TEST_F(TightRegistryTest, AStepWithNoRoomToCopyWaitsForTheReader) {
  Open("a", 1000);
  registry_.AwaitIdle();
  Reply held = Pull();
  std::future<Reply> step = Step("a", 1, 1000);
  EXPECT_NE(step.wait_for(std::chrono::seconds(0)), std::future_status::ready);
  EXPECT_EQ(UniformValue(held), 0);
  held = {};
  EXPECT_EQ(UniformValue(step.get()), 1);
}

}  // namespace
}  // namespace gradserve
