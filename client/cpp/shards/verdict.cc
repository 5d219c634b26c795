#include "client/cpp/shards/verdict.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {
namespace {

bool Applied(const Leg& leg) {
  const v1::Outcome outcome =
      leg.reply.has_step() ? leg.reply.step().outcome() : leg.reply.edit().outcome();
  return leg.status.ok() && (leg.reply.has_checkpoint() || outcome == v1::OUTCOME_APPLIED ||
                             outcome == v1::OUTCOME_REPEATED);
}

}  // namespace

absl::Status VerdictOn(std::span<const Leg> legs, const Link& link) {
  // Going back comes first, since the caller must then join again.
  const auto gravity = [](const Leg& leg) {
    return leg.status.ok() ? 0 : ReasonOf(leg.status) == v1::REASON_WENT_BACK ? 2 : 1;
  };
  const Leg& worst = *std::ranges::max_element(legs, {}, gravity);
  if (std::ranges::all_of(legs, [&](const Leg& leg) { return leg.status == worst.status; }))
    return worst.status;
  const std::string where =
      absl::StrCat("shard ", &worst - legs.data(), " at ", Quote(link.address(worst.server)));
  std::vector<size_t> takers;
  for (size_t shard = 0; shard < legs.size(); ++shard) {
    if (Applied(legs[shard])) takers.push_back(shard);
  }
  if (takers.empty()) return Annotate(worst.status, where);
  const absl::Status partial = Annotate(
      worst.status,
      absl::StrCat("the change was applied on shard", takers.size() > 1 ? "s " : " ",
                   absl::StrJoin(takers, ", "),
                   absl::IsUnavailable(worst.status) ? ", but perhaps not on " : ", but not on ",
                   where));
  return gravity(worst) == 2 ? partial : WithReason(partial, v1::REASON_PARTLY_APPLIED);
}

v1::Outcome OutcomeOf(std::span<const Leg> legs) {
  const auto takers = std::ranges::count_if(legs, Applied);
  if (takers != 0 && takers != std::ssize(legs)) return v1::OUTCOME_PARTLY_APPLIED;
  return legs.back().reply.step().outcome();
}

}  // namespace gradserve
