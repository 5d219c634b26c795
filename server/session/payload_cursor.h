// Deals a call's payload out to its tensors, in order, and checks each one's share. Not
// thread-safe.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "proto/wire/magnitude.h"
#include "server/state/dense_state.h"
#include "server/state/table.h"

namespace gradserve {

class PayloadCursor {
 public:
  explicit PayloadCursor(const Payload& payload) : payload_(payload) {}

  // Returns where the values for `tensor` start. `kind` is what an error calls them.
  absl::StatusOr<size_t> Take(const char* kind, const DenseTensor& tensor,
                              float min = -kMaxMagnitude, float max = kMaxMagnitude);

  // The same for the rows of `rows`, which has `width` floats for each key.
  absl::StatusOr<SummedRows> TakeRows(const char* kind, const v1::Rows& rows, size_t width);
  // For `count` floats that the caller checks.
  absl::StatusOr<FloatSource> TakeRaw(size_t count);

  // Fails if values are left over.
  absl::Status Finish() const;

 private:
  const Payload& payload_;
  size_t position_ = 0;
  size_t taken_ = 0;
};

}  // namespace gradserve
