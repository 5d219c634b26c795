// What became of a call as a whole, from what became of it on each shard. Pure functions.
#pragma once

#include <span>

#include "client/cpp/link.h"

namespace gradserve {

// `legs` are by shard. A change that only some shards made gets REASON_PARTLY_APPLIED.
absl::Status VerdictOn(std::span<const Leg> legs, const Link& link);

// For a step that no shard refused.
v1::Outcome OutcomeOf(std::span<const Leg> legs);

}  // namespace gradserve
