// The rows and the whole tables that a v1::Selection asks for. Rows are copied. Not thread-safe.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/session/call.h"
#include "server/session/model.h"

namespace gradserve {

class Lookups {
 public:
  // Checks `request` and reserves the copies' memory, before anything is changed.
  static absl::StatusOr<Lookups> Make(const v1::Selection& request, const Model& model);

  size_t bytes() const { return floats_ * sizeof(float); }
  // The tensors that it reads, whose updates must have run before Take.
  const std::vector<uint32_t>& tensors() const { return tensors_; }

  // Call once. Lists the rows and tables in `snapshot`, and appends their values to `reply`.
  void Take(const Model& model, v1::Snapshot& snapshot, Reply& reply);

 private:
  struct Lookup {
    std::string name;
    std::vector<uint64_t> keys;
    size_t width;
  };

  std::vector<Lookup> lookups_;
  std::vector<uint32_t> tensors_;
  std::vector<std::string> tables_;
  size_t floats_ = 0;
  bool bfloat16_ = false;
  Reservation memory_;
};

}  // namespace gradserve
