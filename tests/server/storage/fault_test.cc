// Whatever the disk does, a session comes back as it once was, with what its durability promised.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_format.h"
#include "proto/wire/options.h"
#include "tests/support/optimizers.h"
#include "tests/support/world.h"

namespace gradserve {
namespace {

using std::chrono::milliseconds;

constexpr const char* kAbsent = "absent";
constexpr const char* kDamaged = "damaged";

std::shared_ptr<Outcome> Send(World& world, const std::string& request,
                              const std::vector<float>& values = {}) {
  return world.Send(Parse<v1::ExchangeRequest>(request), values);
}

// Everything that a client can observe, but for the random ids.
std::string StateOf(World& world) {
  const auto pulled = Send(
      world,
      "pull { session: 's' reply { accumulators: true all_tables: true } with_settings: true }");
  if (!pulled->ok()) return pulled->code() == absl::StatusCode::kNotFound ? kAbsent : kDamaged;
  pulled->header.mutable_pull()->mutable_snapshot()->clear_epoch();
  std::string state = pulled->header.ShortDebugString();
  for (const float value : pulled->values) absl::StrAppendFormat(&state, " %a", value);
  for (const auto& [id, worker] : world.slot->session()->model().workers().all()) {
    absl::StrAppend(&state, " ", id, worker.sequence);
  }
  return state;
}

struct Action {
  std::string request;
  std::vector<float> values;
  bool always_durable = false;
};

Action Step(int sequence, size_t count = 3, const char* worker = "a") {
  return {
      absl::StrFormat("step { session: 's' tensor_ids: 0 identity { worker: '%s' sequence: %d } }",
                      worker, sequence),
      std::vector<float>(count, 1.5F * static_cast<float>(sequence))};
}

Action Create(v1::Durability durability, const char* worker = "a", size_t count = 3) {
  return {absl::StrFormat("open { session: 's' worker: '%s' if_exists: IF_EXISTS_REPLACE tensors { "
                          "name: 'w' shape: %d } "
                          "settings { optimizer { adam {} } durability: %d } }",
                          worker, count, durability),
          std::vector<float>(count, worker[0]), true};
}

const Action kCheckpoint = {"checkpoint { session: 's' }", {}, true};

std::vector<Action> Training(v1::Durability durability) {
  return {Create(durability),
          Step(1),
          Step(2),
          {"edit { session: 's' set { optimizer { adam { lr: 0.5 amsgrad: true } } } }"},
          Step(3),
          kCheckpoint,
          Step(4),
          {"checkpoint { session: 's' tag: 't' }"},
          {"edit { session: 's' add { name: 'v' shape: 2 } }", {7, 8}},
          {"open { session: 's' worker: 'b' }"},
          Step(1, 3, "b"),
          {"edit { session: 's' tables { name: 't' dim: 1 init: INIT_NORMAL admit_after: 2 "
           "expire_after: 5 } load_rows { name: 't' keys: 7 } }",
           {4}},
          {"step { session: 's' rows { name: 't' keys: [8, 7, 9, 8] } rows { name: 'w' keys: 1 } }",
           {1, 2, 3, 4, 5}},
          kCheckpoint,
          {"step { session: 's' tensor_ids: 0 rows { name: 't' keys: [9, 10] } }", {1, 2, 3, 4, 5}},
          Step(5),
          Step(6),
          kCheckpoint,
          Step(7),
          Step(8)};
}

std::vector<Action> WholeLife(v1::Durability durability) {
  std::vector<Action> actions = Training(durability);
  actions.insert(actions.end(), {{"restore { session: 's' tag: 't' }", {}, true},
                                 Step(9),
                                 Step(10),
                                 Create(durability, "c"),
                                 Step(1, 3, "c"),
                                 {"remove { session: 's' }", {}, true}});
  return actions;
}

// The states that a session went through, and the oldest that it may come back as.
struct Trace {
  std::vector<std::string> states = {kAbsent};
  size_t acknowledged = 0;
  size_t durable = 0;
  std::vector<std::pair<Clock::time_point, size_t>> acknowledged_at;

  // Returns the action's outcome.
  std::shared_ptr<Outcome> Take(World& world, const Action& action, v1::Durability durability) {
    auto outcome = Send(world, action.request, action.values);
    world.Pass({});
    states.push_back(StateOf(world));
    if (outcome->ok() && !outcome->header.has_checkpoint()) {
      acknowledged = states.size() - 1;
      acknowledged_at.emplace_back(world.clock.Now(), acknowledged);
    }
    if (outcome->ok() && (action.always_durable || durability == v1::DURABILITY_FSYNC))
      durable = acknowledged;
    return outcome;
  }

  size_t Oldest(v1::Durability durability, bool power_cut, Clock::time_point healthy_until) const {
    if (durability == v1::DURABILITY_CHECKPOINT) return durable;
    if (!power_cut) return acknowledged;
    size_t oldest = durable;
    for (const auto& [when, state] : acknowledged_at) {
      if (when + milliseconds(1000) <= healthy_until) oldest = std::max(oldest, state);
    }
    return oldest;
  }
};

class Faults : public testing::TestWithParam<v1::Durability> {
 protected:
  // Fails operation `first`, and with `crash` all that follow. Returns false once there are no
  // more.
  bool ExpectRecovery(size_t first, bool crash, std::optional<double> power_cut,
                      const Trace& faultless) {
    World world(pool_);
    world.files.fail_from = world.files.operations + first;
    if (!crash) world.files.fail_until = world.files.fail_from + 1;
    const auto failed = [&] { return world.files.operations > world.files.fail_from; };
    Trace trace;
    std::string in_doubt;
    for (const Action& action : WholeLife(GetParam())) {
      const bool failed_before = failed();
      const auto outcome = trace.Take(world, action, GetParam());
      EXPECT_EQ(outcome->replies, 1) << action.request;
      const bool doubted = outcome->code() == absl::StatusCode::kUnknown;
      if (doubted || (crash && failed())) {
        // Nobody heard the end of this one.
        if (!failed_before) in_doubt = faultless.states[trace.states.size() - 1];
        break;
      }
      // A while after the fault, so that the rest of the life does not cover its traces.
      if (failed() && ++actions_since_fault_ % 4 == 0) break;
      world.Pass(milliseconds(300));
    }
    const bool reached = failed();
    world.files.fail_from = SIZE_MAX;
    const size_t oldest = trace.Oldest(GetParam(), power_cut.has_value(), world.clock.Now());
    if (power_cut) world.files.CutPower(*power_cut, random_);
    world.Restart();

    const std::string state = StateOf(world);
    const bool allowed =
        state == in_doubt || std::find(trace.states.begin() + static_cast<ptrdiff_t>(oldest),
                                       trace.states.end(), state) != trace.states.end();
    EXPECT_TRUE(allowed && state != kDamaged)
        << "operation " << first << (crash ? " crashed" : " failed") << ", power "
        << power_cut.value_or(-1) << ", after action " << trace.states.size() - 1 << ": " << state;
    if (state != kAbsent) ExpectItGoesOn(world);
    return reached;
  }

  // What is written after a recovery must not meet what the crash left.
  void ExpectItGoesOn(World& world) {
    const auto step = Send(world, "step { session: 's' tensor_ids: 0 }", {1, 2, 3});
    world.Pass({});
    ASSERT_TRUE(step->ok());
    ASSERT_TRUE(world.slot->session()->Flush().ok());
    const std::string state = StateOf(world);
    world.files.CutPower(0, random_);
    world.Restart();
    EXPECT_EQ(StateOf(world), state);
  }

  ThreadPool pool_{1};
  std::mt19937 random_{11};
  int actions_since_fault_ = 0;
};

INSTANTIATE_TEST_SUITE_P(, Faults,
                         testing::Values(v1::DURABILITY_LOG, v1::DURABILITY_FSYNC,
                                         v1::DURABILITY_CHECKPOINT),
                         [](const auto& info) { return DurabilityName(info.param); });

TEST_P(Faults, EveryOperationFailsInTurn) {
  Trace faultless;
  World world(pool_);
  for (const Action& action : WholeLife(GetParam())) {
    ASSERT_TRUE(faultless.Take(world, action, GetParam())->ok()) << action.request;
  }
  size_t first = 0;
  for (bool more = true; more && !HasFailure(); ++first) {
    more = false;
    for (const bool crash : {false, true}) {
      for (const std::optional<double> power_cut : {std::optional<double>(), {0}, {0.5}, {0.8}}) {
        more |= ExpectRecovery(first, crash, power_cut, faultless);
      }
    }
  }
  EXPECT_GT(first, 100U);
}

TEST_P(Faults, AFailureDuringRecoveryLosesNothing) {
  World world(pool_);
  Trace trace;
  for (const Action& action : Training(GetParam())) trace.Take(world, action, GetParam());
  ASSERT_TRUE(world.slot->session()->Flush().ok());
  for (size_t first = 0; first < 40; ++first) {
    world.files.fail_from = world.files.operations + first;
    world.files.fail_until = world.files.fail_from + 1;
    world.Restart();
    world.files.fail_from = SIZE_MAX;
    EXPECT_THAT(StateOf(world), testing::AnyOf(trace.states.back(), kDamaged));
  }
  EXPECT_EQ(StateOf(world), trace.states.back());
}

TEST_P(Faults, EveryByteIsFlippedAndEveryFileIsCutInTurn) {
  World world(pool_);
  Trace trace;
  for (const Action& action : Training(GetParam())) trace.Take(world, action, GetParam());
  ASSERT_TRUE(world.slot->session()->Flush().ok());
  const size_t written = world.files.bytes_written;
  std::map<std::string, int> outcomes;
  for (const auto& [path, file] : world.files.Files()) {
    const std::string intact = file->data;
    for (size_t offset = 0; offset < intact.size(); ++offset) {
      std::string flipped = intact;
      flipped[offset] = static_cast<char>(flipped[offset] ^ (1 << random_() % 8));
      for (const std::string& damaged : {flipped, intact.substr(0, offset)}) {
        file->data = damaged;
        world.Restart();
        const std::string state = StateOf(world);
        ASSERT_THAT(state, testing::AnyOf(trace.states.back(), kDamaged)) << path << " " << offset;
        ++outcomes[state == kDamaged ? kDamaged : "whole"];
        if (path.ends_with("tag-t")) {
          ASSERT_FALSE(Send(world, "restore { session: 's' tag: 't' }")->ok()) << offset;
        }
      }
    }
    file->data = intact;
  }
  EXPECT_EQ(world.files.bytes_written, written) << "damaged files must be kept as they are";
  EXPECT_GT(outcomes[kDamaged], 0);
  EXPECT_GT(outcomes["whole"], 0);
}

class Storage : public testing::Test {
 protected:
  void Do(const std::vector<Action>& actions, v1::Durability durability = v1::DURABILITY_LOG) {
    for (const Action& action : actions)
      ASSERT_TRUE(trace_.Take(world_, action, durability)->ok()) << action.request;
  }
  std::string& FileEnding(const std::string& ending) const {
    return world_.files.Files()[world_.files.PathEnding(ending)]->data;
  }

  ThreadPool pool_{1};
  World world_{pool_};
  Trace trace_;
};

TEST_F(Storage, AnOlderCheckpointAndItsLogStandInForADamagedOne) {
  Do({Create(v1::DURABILITY_LOG), Step(1), kCheckpoint, Step(2)});
  FileEnding("checkpoint-2").back() ^= 1;
  world_.Restart();
  EXPECT_EQ(StateOf(world_), trace_.states.back());
  Do({Step(3), kCheckpoint, Step(4), kCheckpoint, Step(5)});
  world_.Restart();
  EXPECT_EQ(StateOf(world_), trace_.states.back());
}

TEST_F(Storage, ATornTailIsDropped) {
  Do({Create(v1::DURABILITY_LOG), Step(1), Step(2)});
  FileEnding("log-1").pop_back();
  world_.Restart();
  EXPECT_EQ(StateOf(world_), trace_.states[2]);
}

TEST_F(Storage, TheSameDamageToSyncedRecordsIsRefusedUntilItIsSalvaged) {
  Do({Create(v1::DURABILITY_LOG), Step(1), Step(2)});
  world_.Pass(milliseconds(1000));
  FileEnding("log-1").pop_back();
  world_.Restart();
  EXPECT_THAT(
      Send(world_, "pull { session: 's' }")->header.error().message(),
      testing::AllOf(testing::HasSubstr("log-1\" is damaged"), testing::HasSubstr("--salvage")));
  EXPECT_EQ(Send(world_, "restore { session: 's' salvage: true }")->header.restore().info().step(),
            1U);
}

TEST_F(Storage, SalvageDropsNothingForWantOfMemory) {
  Do({Create(v1::DURABILITY_LOG),
      {"edit { session: 's' add { name: 'v' shape: 1000000 zeros: true } }"},
      Step(1),
      Step(2)});
  world_.Pass(milliseconds(1000));
  FileEnding("log-1").pop_back();
  world_.Restart();
  constexpr const char* kSalvage = "restore { session: 's' salvage: true }";
  {
    const auto in_use = world_.memory.TryReserve(world_.memory.limit() - (1 << 20));
    EXPECT_EQ(Send(world_, kSalvage)->code(), absl::StatusCode::kAborted);
  }
  EXPECT_EQ(Send(world_, kSalvage)->header.restore().info().step(), 1U);
}

TEST_F(Storage, ConcurrentPushesShareASync) {
  Do({Create(v1::DURABILITY_FSYNC)}, v1::DURABILITY_FSYNC);
  const size_t before = world_.files.file_syncs;
  std::vector<std::shared_ptr<Outcome>> pushes(8);
  for (auto& push : pushes) push = Send(world_, "step { session: 's' tensor_ids: 0 }", {1, 2, 3});
  for (const auto& push : pushes) EXPECT_EQ(push->replies, 0);
  world_.Pass({});
  for (const auto& push : pushes) EXPECT_TRUE(push->ok());
  EXPECT_EQ(world_.files.file_syncs, before + 1);
}

TEST_F(Storage, RepliesWaitForADiskThatIsASecondBehind) {
  Do({Create(v1::DURABILITY_LOG), Step(1)});
  world_.clock.Skip(milliseconds(1001));
  const auto held = Send(world_, Step(2).request, Step(2).values);
  EXPECT_EQ(held->replies, 0);
  world_.Pass({});
  EXPECT_TRUE(held->ok());
}

TEST_F(Storage, AnUnloggedSessionIsSavedEveryMinute) {
  Do({Create(v1::DURABILITY_CHECKPOINT), Step(1)});
  world_.Pass(std::chrono::seconds(61));
  Do({Step(2)});
  world_.Restart();
  EXPECT_EQ(StateOf(world_), trace_.states[2]);
}

TEST_P(Faults, AnIdleSessionWritesNothing) {
  World world(pool_);
  Trace trace;
  for (const Action& action : Training(GetParam())) trace.Take(world, action, GetParam());
  world.Pass(std::chrono::seconds(61));
  const size_t written = world.files.bytes_written;
  world.Pass(std::chrono::hours(1));
  world.Restart();
  world.Pass(std::chrono::hours(1));
  EXPECT_EQ(StateOf(world), trace.states.back());
  ASSERT_TRUE(world.slot->session()->Flush().ok());
  EXPECT_EQ(world.files.bytes_written, written);
}

TEST_P(Faults, AFullDiskRefusesPushesServesReadsAndResumes) {
  World world(pool_);
  Trace trace;
  for (const Action& action : {Create(GetParam()), Step(1)}) trace.Take(world, action, GetParam());
  world.files.fail_from = world.files.operations;
  world.Pass(std::chrono::seconds(61));
  const auto refused = trace.Take(world, Step(2), GetParam());
  EXPECT_EQ(refused->code(), absl::StatusCode::kResourceExhausted);
  EXPECT_EQ(trace.states.back(), trace.states[2]);
  world.files.fail_from = SIZE_MAX;
  world.Pass(std::chrono::seconds(2));
  EXPECT_EQ(trace.Take(world, Step(2), GetParam())->header.step().outcome(), v1::OUTCOME_APPLIED);
}

TEST_F(Storage, CheckpointsBoundTheLog) {
  constexpr size_t kCount = 100'000;
  Do({Create(v1::DURABILITY_LOG, "a", kCount)});
  for (int sequence = 1; sequence <= 60; ++sequence) {
    const Action step = Step(sequence, kCount);
    ASSERT_TRUE(Send(world_, step.request, step.values)->ok());
    world_.Pass(milliseconds(100));
  }
  size_t bytes = 0;
  for (const auto& [path, file] : world_.files.Files()) bytes += file->data.size();
  EXPECT_LT(bytes, 7 * 3 * kCount * sizeof(float));
  world_.Restart();
  EXPECT_EQ(world_.slot->session()->model().step(), 60U);
}

}  // namespace
}  // namespace gradserve
