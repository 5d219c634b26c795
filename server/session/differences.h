// How what a caller gives differs from what the session has, as phrases for one error.
#pragma once

#include <string>
#include <vector>

#include "server/session/groups.h"
#include "server/state/dense_state.h"

namespace gradserve {

// Appends a phrase if `given` has another shape or group than the session's tensor. A script that
// restarts may still list a tensor as assigned that has since moved to a group that trains it.
void CompareTensor(const v1::Tensor& given, const DenseTensor& held, const Groups& groups,
                   bool may_move, std::vector<std::string>& differences);

// The error for `differences`, which is not empty.
absl::Status MismatchError(const std::vector<std::string>& differences,
                           const std::string& advice = "");

}  // namespace gradserve
