// The checksum of stored files, of names and of a model's weights.
#pragma once

#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>  // Picks the instruction set at run time.
#endif

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace gradserve {

// XXH3.
inline uint64_t Checksum(std::span<const std::byte> bytes, uint64_t seed = 0) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

// The same checksum, of bytes that come in pieces. Not thread-safe.
class RunningChecksum {
 public:
  RunningChecksum() { Reset(); }

  void Reset() { XXH3_64bits_reset(state_.get()); }
  void Add(std::span<const std::byte> bytes) {
    XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
  }
  uint64_t value() const { return XXH3_64bits_digest(state_.get()); }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(),
                                                                  XXH3_freeState};
};

}  // namespace gradserve
