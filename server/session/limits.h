// What a request may ask for. docs/protocol.md lists these.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"

namespace gradserve {

inline constexpr size_t kMaxNameBytes = 128;  // Sessions, groups, tables and workers.
inline constexpr size_t kMaxTensorNameBytes = 512;
inline constexpr size_t kMaxTensors = 100'000;
inline constexpr size_t kMaxTables = 1000;
inline constexpr size_t kMaxDim = 16'384;
inline constexpr size_t kMaxNoteBytes = 1 << 20;
inline constexpr size_t kMaxGroups = 10'000;
inline constexpr size_t kMaxWorkers = 4096;
// Far from overflow, however long a session then runs.
inline constexpr uint64_t kMaxSteps = uint64_t{1} << 62;
inline constexpr double kMinWeight = 1e-9;
inline constexpr double kMaxWeight = 1e9;

// A name is 1 to `max_bytes` of UTF-8 with no control character, so that it prints as text.
absl::Status CheckName(const char* kind, std::string_view name, size_t max_bytes = kMaxNameBytes);

}  // namespace gradserve
