// Random schedules of joins, deaths, freezes, delays, resends and server crashes, on a fake clock.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "tests/support/world.h"

namespace gradserve {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr int kEvents = 70;  // Each push has a coordinate of its own, so this many are enough.
constexpr double kTimeout = 100;

struct Pusher {
  std::string id;
  bool unary = false;
  bool frozen = false;
  ConnectionId connection = kNoConnection;
  uint64_t sequence = 0;
  uint64_t version = 0;
  v1::ExchangeRequest request;
  std::vector<float> gradient;
  size_t coordinate = 0;
  std::shared_ptr<Outcome> pending;
  Clock::time_point sent_at;
};

class Simulation {
 public:
  Simulation(int seed, ThreadPool& pool) : random_(seed), world_(pool), calm_(seed % 5 == 0) {
    const uint32_t workers = 1 + Below(4);
    if (seed % 3 == 0) {
      mode_.mutable_sync()->set_workers(workers);
      mode_.mutable_sync()->set_timeout(kTimeout);
      if (Below(2) == 0) mode_.mutable_sync()->set_quorum(1 + Below(workers));
    } else if (seed % 3 == 1) {
      mode_.mutable_stale()->set_slack(Below(3));
      mode_.mutable_stale()->set_timeout(kTimeout);
    } else {
      mode_.mutable_asynchronous()->set_max_staleness(Below(3));
    }
    for (uint32_t i = 0; i < (calm_ ? workers : 1 + Below(workers)); ++i) Join();
  }

  void Run() {
    for (int event = 0; event < kEvents && !testing::Test::HasFailure(); ++event) {
      Pusher& pusher = pushers_[Below(pushers_.size())];
      const size_t kind = calm_ ? Below(12) : Below(22);
      if (kind < 10) Push(pusher);
      if (kind == 10 || kind == 11) world_.Pass(milliseconds(Below(1000)));
      if (kind == 12) world_.Pass(seconds(Below(70)));
      if (kind == 13 && pushers_.size() < 6) Join();
      if (kind == 14) Die(pusher, /*closes=*/Below(2) == 0);
      if (kind == 15) pusher.frozen = !pusher.frozen;
      if (kind == 16 || kind == 17) Reconnect(pusher);
      if (kind == 18 && !pusher.frozen) Heartbeat(pusher);
      if (kind == 19 && Below(2) == 0) Crash();
      if (kind == 20) ResendAnswered(pusher);
      if (kind == 21)
        Send(pusher, [](auto& request) { request.mutable_checkpoint()->set_session("s"); });
      Collect();
      CheckPace();
    }
    // Nobody pushes again, yet every call must end.
    world_.Pass(seconds(static_cast<int>(kTimeout)));
    Collect();
    for (const Pusher& pusher : pushers_) ASSERT_FALSE(pusher.pending) << pusher.id << " hangs";
    CheckTotals();
  }

  // What the schedules have exercised.
  std::map<std::string, int> seen;

 private:
  uint32_t Below(size_t bound) { return random_() % bound; }

  std::shared_ptr<Outcome> Send(const Pusher& pusher, const auto& fill) {
    v1::ExchangeRequest request;
    fill(request);
    return world_.Send(request, {}, pusher.connection);
  }

  void Join() {
    Pusher& pusher =
        pushers_.emplace_back(Pusher{"w" + std::to_string(++names_), !calm_ && Below(4) == 0});
    if (!pusher.unary) pusher.connection = ++connections_;
    const auto opened = Send(pusher, [&](v1::ExchangeRequest& request) {
      v1::OpenRequest& open = *request.mutable_open();
      open.set_session("s");
      open.set_worker(pusher.id);
      open.mutable_settings()->mutable_optimizer()->mutable_sgd()->set_lr(1);
      *open.mutable_settings()->mutable_mode() = mode_;
      v1::Tensor& tensor = *open.add_tensors();
      tensor.set_name("w");
      tensor.add_shape(kEvents);
      tensor.set_zeros(true);
    });
    world_.Pass({});
    ASSERT_TRUE(opened->ok()) << opened->header.DebugString();
    pusher.version = opened->header.open().info().version();
  }

  void Push(Pusher& pusher) {
    if (pusher.pending || pusher.frozen) return;
    v1::StepRequest& step = *pusher.request.mutable_step();
    step.Clear();
    step.set_session("s");
    step.mutable_identity()->set_worker(pusher.id);
    step.mutable_identity()->set_sequence(++pusher.sequence);
    step.set_based_on(pusher.version);
    step.set_weight(1 + Below(3));
    step.set_skip(Below(15) == 0);
    step.add_tensor_ids(0);
    pusher.coordinate = pushes_++;
    pusher.gradient.assign(kEvents, 0);
    pusher.gradient[pusher.coordinate] = !calm_ && Below(15) == 0 ? NAN : -1;
    Resend(pusher);
  }

  void Resend(Pusher& pusher) {
    pusher.sent_at = world_.clock.Now();
    pusher.pending = world_.Send(pusher.request, pusher.gradient, pusher.connection);
    world_.Pass({});
    calls_.push_back(pusher.pending);
  }

  // As if the reply had been lost.
  void ResendAnswered(Pusher& pusher) {
    if (!pusher.pending && expected_.contains(pusher.coordinate) && pusher.sequence > 0 &&
        expected_[pusher.coordinate] > 0)
      Resend(pusher);
  }

  // The server may hear of the old stream's end before or after the new one's first call.
  void Reconnect(Pusher& pusher) {
    const ConnectionId old = pusher.connection;
    const bool heard_first = Below(2) == 0;
    if (!pusher.unary) pusher.connection = ++connections_;
    if (!pusher.unary && heard_first) world_.Disconnect(old);
    if (pusher.pending) Resend(pusher);
    if (!pusher.unary && !heard_first) world_.Disconnect(old);
  }

  void Heartbeat(const Pusher& pusher) {
    const auto beat = Send(pusher, [&](v1::ExchangeRequest& request) {
      request.mutable_heartbeat()->set_session("s");
      request.mutable_heartbeat()->mutable_identity()->set_worker(pusher.id);
    });
    ASSERT_TRUE(beat->ok());
  }

  void Die(Pusher& pusher, bool closes) {
    if (closes) {
      Send(pusher, [&](v1::ExchangeRequest& request) {
        request.mutable_close()->set_session("s");
        request.mutable_close()->mutable_identity()->set_worker(pusher.id);
      });
    }
    if (!pusher.unary) world_.Disconnect(pusher.connection);
    pushers_.erase(pushers_.begin() + (&pusher - pushers_.data()));
    if (pushers_.empty()) Join();
  }

  void Crash() {
    ++seen["crashes"];
    world_.Restart();
    for (Pusher& pusher : pushers_) {
      if (!pusher.unary) pusher.connection = ++connections_;
      if (pusher.pending) Resend(pusher);
    }
  }

  void Collect() {
    for (Pusher& pusher : pushers_) {
      if (!pusher.pending) continue;
      if (pusher.pending->replies == 0) {
        ASSERT_LT(world_.clock.Now() - pusher.sent_at, seconds(static_cast<int>(kTimeout)))
            << pusher.id << " hangs";
        ++seen["waits"];
        continue;
      }
      Check(pusher, *std::exchange(pusher.pending, nullptr));
    }
  }

  // By counting pushes, without asking the server.
  void CheckPace() {
    if (!calm_ || mode_.has_asynchronous() || mode_.sync().has_quorum()) return;
    const uint64_t slowest = std::ranges::min(pushers_, {}, &Pusher::sequence).sequence;
    for (const Pusher& pusher : pushers_) {
      ASSERT_LE(pusher.sequence - (pusher.pending ? 1 : 0), slowest + mode_.stale().slack());
    }
  }

  void Check(Pusher& pusher, const Outcome& outcome) {
    if (!outcome.ok()) {
      const bool too_few = outcome.code() == absl::StatusCode::kDeadlineExceeded;
      ++seen[too_few ? "too few workers" : "refusals"];
      ASSERT_TRUE(too_few || std::isnan(pusher.gradient[pusher.coordinate]))
          << outcome.header.DebugString();
      ASSERT_EQ(expected_.try_emplace(pusher.coordinate, 0).first->second, 0);
      return;
    }
    const v1::StepResponse& step = outcome.header.step();
    ++seen[std::string(v1::Outcome_Name(step.outcome()))];
    seen["timeouts"] += step.missing_size();
    const float value = outcome.values.at(pusher.coordinate);
    const bool counted =
        step.outcome() == v1::OUTCOME_APPLIED || step.outcome() == v1::OUTCOME_REPEATED;
    ASSERT_EQ(value > 0, counted) << outcome.header.DebugString();
    ASSERT_EQ(expected_.try_emplace(pusher.coordinate, value).first->second, value);
    if (step.outcome() == v1::OUTCOME_APPLIED && !mode_.has_stale()) {
      const uint64_t missed = step.snapshot().version() - 1 - pusher.request.step().based_on();
      ASSERT_LE(missed, mode_.asynchronous().max_staleness());
    }
    if (step.outcome() == v1::OUTCOME_APPLIED && mode_.has_stale()) CheckSlack(pusher);
    pusher.version = step.snapshot().version();
  }

  void CheckSlack(const Pusher& pusher) {
    const Workers& workers = world_.slot->session()->model().workers();
    const Worker& worker = *workers.Find(pusher.id);
    if (worker.member) {
      ASSERT_LE(worker.clock, *workers.SlowestClock() + mode_.stale().slack());
    }
  }

  // Every step adds 1 in all, and each push counts as much as its sender was told.
  void CheckTotals() {
    const auto pulled = Send({}, [](auto& request) { request.mutable_pull()->set_session("s"); });
    const std::vector<float>& values = pulled->values;
    ASSERT_NEAR(std::accumulate(values.begin(), values.end(), 0.0),
                static_cast<double>(pulled->header.pull().snapshot().step()), 1e-4);
    ASSERT_LE(std::ranges::max(values), 1);
    for (const auto& [coordinate, value] : expected_) ASSERT_EQ(values[coordinate], value);
    for (const auto& call : calls_) ASSERT_LE(call->replies, 1);
  }

  std::mt19937 random_;
  World world_;
  const bool calm_;  // No faults, so that the pace can be checked by counting.
  v1::Mode mode_;
  std::vector<Pusher> pushers_;
  std::vector<std::shared_ptr<Outcome>> calls_;
  std::map<size_t, float> expected_;
  size_t pushes_ = 0;
  int names_ = 0;
  ConnectionId connections_ = kNoConnection;
};

TEST(Simulation, NothingHangsCountsTwiceOrExceedsItsStaleness) {
  ThreadPool pool(1);
  std::map<std::string, int> seen;
  for (int seed = 0; seed < GRADSERVE_SCHEDULES; ++seed) {
    Simulation simulation(seed, pool);
    simulation.Run();
    ASSERT_FALSE(HasFailure()) << "seed " << seed;
    for (const auto& [what, count] : simulation.seen) seen[what] += count;
  }
  for (const char* what :
       {"OUTCOME_APPLIED", "OUTCOME_DROPPED", "OUTCOME_REPEATED", "OUTCOME_SKIPPED", "crashes",
        "refusals", "timeouts", "too few workers", "waits"}) {
    std::cout << what << ": " << seen[what] << "\n";
    EXPECT_GT(seen[what], 0) << what;
  }
}

}  // namespace
}  // namespace gradserve
