// Turns a request into a change that is known to be valid, or says what is wrong with it.
// Nothing here alters a session.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "server/session/call.h"
#include "server/session/groups.h"
#include "server/session/tables.h"
#include "server/state/dense_state.h"

namespace gradserve {

absl::StatusOr<uint32_t> FindTensor(const DenseState& state, const std::string& name);
absl::Status CheckTensorId(const DenseState& state, uint32_t id);

struct StepChange {
  DenseChange dense;
  std::map<std::string, SummedRows> tables;
};

absl::StatusOr<StepChange> ValidateStep(const v1::StepRequest& step, const Payload& payload,
                                        const DenseState& state, const Tables& tables);

// The edit's tensors. `groups` already has its settings.
absl::StatusOr<DenseChange> ValidateEdit(const v1::EditRequest& edit, PayloadCursor& cursor,
                                         const DenseState& state, const Groups& groups,
                                         const v1::Shard& shard);
// A name is a tensor's or a table's, never both.
absl::Status CheckNamesApart(const v1::EditRequest& edit, const DenseState& state,
                             const Tables& tables);

// `call.fault`, with the name of the gradient in which the data broke off.
absl::Status LocateFault(const Call& call, const DenseState& state);

}  // namespace gradserve
