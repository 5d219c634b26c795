// Ids that no other process will pick.
#pragma once

#include <cstdint>
#include <random>
#include <string>

#include "absl/strings/str_cat.h"

namespace gradserve {

// Never zero, which stands for no id.
inline uint64_t RandomId() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(1)(device);
}

inline std::string NewWorkerId() { return absl::StrCat(absl::Hex(RandomId(), absl::kZeroPad16)); }

}  // namespace gradserve
