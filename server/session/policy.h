// When a round closes, and when a worker is too far ahead or behind. Pure functions.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "gradserve/v1/session.pb.h"
#include "server/state/clock.h"

namespace gradserve {

// A round in which some worker has pushed or skipped.
struct RoundView {
  uint64_t joins;  // As in Workers.
  bool held_up;    // By a member that has not been heard from in this round.
  Clock::time_point began;
  Clock::time_point first_arrival;
  std::optional<Clock::time_point> quorum_reached;
};

struct RoundDecision {
  enum class Action { kWait, kClose, kCloseWithoutHung, kGiveUp };
  Action action;
  Clock::time_point until;  // For kWait.
};

inline RoundDecision DecideRound(const v1::Sync& sync, const RoundView& round,
                                 Clock::time_point now) {
  using Action = RoundDecision::Action;
  const Clock::time_point deadline = round.first_arrival + FromSeconds(sync.timeout());
  if (round.joins < sync.workers())
    return {now < deadline ? Action::kWait : Action::kGiveUp, deadline};
  if (!round.held_up) return {Action::kClose, now};
  if (now >= deadline) return {Action::kCloseWithoutHung, now};
  if (!round.quorum_reached) return {Action::kWait, deadline};
  // In proportion to the round, so that a worker that is only a little slower still counts.
  const Clock::duration grace =
      std::clamp<Clock::duration>((*round.quorum_reached - round.began) / 5,
                                  std::chrono::milliseconds(1), std::chrono::seconds(30));
  const Clock::time_point end = std::min(deadline, *round.quorum_reached + grace);
  return {now < end ? Action::kWait : Action::kClose, end};
}

inline bool IsAhead(const v1::Stale& stale, uint64_t clock, uint64_t slowest) {
  return clock > slowest + stale.slack();
}

inline bool IsTooStale(const v1::Async& async, uint64_t staleness) {
  return async.has_max_staleness() && staleness > async.max_staleness();
}

}  // namespace gradserve
