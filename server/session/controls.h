// The settings that belong to a whole session: its mode, durability, clipping and schedule.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gradserve/v1/session.pb.h"

namespace gradserve {

bool HasControls(const v1::Settings& settings);

// `present` after the changes in `patch`, with every default filled in and no optimizer.
absl::StatusOr<v1::Settings> MergeControls(const v1::Settings& present, const v1::Settings& patch);

// Appends a phrase for each control that `given` sets to neither its present nor its first value.
void CompareControls(const v1::Settings& given, const v1::Settings& present,
                     const v1::Settings& first, std::vector<std::string>& differences);

}  // namespace gradserve
