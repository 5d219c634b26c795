// Copies one row. For the widths that tables have, this beats a call to memcpy.
#pragma once

#include <cstddef>
#include <cstring>

namespace gradserve {

// `count` is not zero, and the two rows do not overlap.
[[gnu::always_inline]] inline void CopyFloats(const float* from, size_t count, float* to) {
  const auto copy_ends = [=](size_t each) {
    std::memcpy(to, from, each * sizeof(float));
    std::memcpy(to + count - each, from + count - each, each * sizeof(float));
  };
  if (count == 1) return void(*to = *from);
  if (count <= 4) return copy_ends(2);
  if (count <= 8) return copy_ends(4);
  if (count <= 16) return copy_ends(8);
  for (size_t i = 0; i + 16 < count; i += 16) {
    std::memcpy(to + i, from + i, 16 * sizeof(float));
    asm volatile("");  // Or the compiler makes the loop a call again.
  }
  std::memcpy(to + count - 16, from + count - 16, 16 * sizeof(float));
}

}  // namespace gradserve
