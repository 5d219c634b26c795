#include "server/session/controls.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "proto/wire/options.h"
#include "proto/wire/status.h"
#include "server/session/limits.h"

namespace gradserve {

bool HasControls(const v1::Settings& settings) {
  return settings.has_mode() || settings.durability() != v1::DURABILITY_UNSPECIFIED ||
         settings.has_clip_norm() || settings.has_schedule() || !settings.note().empty();
}

absl::StatusOr<v1::Settings> MergeControls(const v1::Settings& present, const v1::Settings& patch) {
  v1::Settings merged = present;
  merged.MergeFrom(patch);
  merged.clear_optimizer();
  merged.clear_groups();

  if (merged.durability() == v1::DURABILITY_UNSPECIFIED) merged.set_durability(v1::DURABILITY_LOG);
  if (!v1::Durability_IsValid(merged.durability())) {
    return absl::InvalidArgumentError("the durability has a value that this server lacks");
  }
  if (present.durability() != v1::DURABILITY_UNSPECIFIED &&
      merged.durability() != present.durability()) {
    return absl::FailedPreconditionError("cannot change its durability; export and import it");
  }
  if (merged.note().size() > kMaxNoteBytes) {
    return absl::ResourceExhaustedError("the note is too long; expected at most 1 MiB");
  }
  merged.set_clip_norm(merged.clip_norm());  // Makes the default explicit.
  if (!std::isfinite(merged.clip_norm()) || merged.clip_norm() < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("clip_norm is ", merged.clip_norm(), "; expected a finite number from 0 up"));
  }
  GS_RETURN_IF_ERROR(FillAndCheck(MutableModeOptions(*merged.mutable_mode())));
  if (const v1::Sync& sync = merged.mode().sync(); sync.quorum() > sync.workers()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "quorum is ", sync.quorum(), "; expected at most workers, which is ", sync.workers()));
  }
  GS_RETURN_IF_ERROR(FillAndCheck(*merged.mutable_schedule()));
  const v1::Schedule& schedule = merged.schedule();
  if (schedule.cosine_steps() != 0 && schedule.cosine_steps() <= schedule.warmup_steps()) {
    return absl::InvalidArgumentError("cosine_steps includes the warm-up, and must be past it");
  }
  return merged;
}

void CompareControls(const v1::Settings& given, const v1::Settings& present,
                     const v1::Settings& first, std::vector<std::string>& differences) {
  const bool same_kind = ModeName(given.mode()) == ModeName(present.mode());
  const OptionTexts now = ListControls(present);
  const OptionTexts before = ListControls(first);
  for (const auto& option : ListControls(given)) {
    const auto& [name, value] = option;
    const bool was_so = name != "mode" && std::ranges::find(before, option) != before.end();
    const auto held = std::ranges::find(now, name, &OptionTexts::value_type::first);
    if (was_so || (held == now.end() ? !same_kind : held->second == value)) continue;
    differences.push_back(absl::StrCat(name, " is ", value, ", but the session has ",
                                       held == now.end() ? "none" : held->second));
  }
}

}  // namespace gradserve
