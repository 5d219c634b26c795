// Builds the snapshot that a v1::Selection asks for. Not thread-safe.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "server/session/call.h"
#include "server/session/lookups.h"

namespace gradserve {

class Selection {
 public:
  // Checks `request` before anything is changed.
  static absl::StatusOr<Selection> Make(const v1::Selection& request, const Model& model,
                                        std::optional<size_t> max_bytes);

  // Whether Take copies from tensors, and so cannot come before their update has run.
  bool copies_tensors() const { return !lookups_.tensors().empty(); }
  // Lists what is chosen in `snapshot`, which has its version, and puts the values in `reply`.
  void Take(const Model& model, v1::Snapshot& snapshot, Reply& reply);

  // How many of the taken floats are final once the parameters below `position` are.
  size_t FloatsBelow(size_t position);

 private:
  struct Run {
    Range range;
    bool rounded;
  };

  explicit Selection(const v1::Selection& request);

  std::optional<uint64_t> changed_since_;
  std::optional<uint64_t> if_newer_than_;
  bool accumulators_;
  bool bfloat16_;
  uint32_t known_tensors_;
  std::vector<uint32_t> ids_;
  Lookups lookups_;

  std::vector<Run> runs_;
  size_t runs_passed_ = 0;
  size_t floats_passed_ = 0;
};

}  // namespace gradserve
