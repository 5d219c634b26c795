// The first bytes of every stored file.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "server/storage/file_system.h"

namespace gradserve {

inline constexpr uint64_t kFormatVersion = 1;
inline constexpr uint64_t kHeaderBytes = 56;

using Magic = std::array<char, 8>;
// Their meaning depends on the kind of file.
using HeaderFields = std::array<uint64_t, 4>;

absl::Status WriteHeader(File& file, Magic magic, const HeaderFields& fields);
absl::StatusOr<HeaderFields> ReadHeader(File& file, Magic magic, const std::string& path);

// DATA_LOSS, for a file that is not as it was written.
absl::Status Damaged(const std::string& path, const std::string& how);

template <typename T>
Bytes BytesOf(const T& object) {
  return std::as_bytes(std::span(&object, 1));
}

}  // namespace gradserve
