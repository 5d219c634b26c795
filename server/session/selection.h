// Builds the snapshot that a v1::Selection asks for.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "server/session/call.h"
#include "server/session/groups.h"
#include "server/state/dense_state.h"

namespace gradserve {

void DescribeTensor(uint32_t id, const DenseState& state, const Groups& groups, v1::Tensor& tensor);

class Selection {
 public:
  // Checks `request` before anything is changed.
  static absl::StatusOr<Selection> Make(const v1::Selection& request, const DenseState& state,
                                        size_t max_bytes);

  // Lists the chosen tensors in `snapshot`, which has its version, and returns their values.
  std::vector<Segment> Take(const DenseState& state, const Groups& groups, v1::Snapshot& snapshot);

  // How many of the taken floats are final once the parameters below `position` are.
  size_t FloatsBelow(size_t position);

 private:
  explicit Selection(const v1::Selection& request);

  std::optional<uint64_t> changed_since_;
  std::optional<uint64_t> if_newer_than_;
  bool accumulators_;
  uint32_t known_tensors_;
  std::vector<uint32_t> ids_;
  std::vector<Range> ranges_;
  size_t ranges_passed_ = 0;
  size_t floats_passed_ = 0;
};

}  // namespace gradserve
