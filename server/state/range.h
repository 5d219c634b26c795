// A stretch of floats in an array of blocks.
#pragma once

#include <algorithm>
#include <cstddef>

#include "server/state/block.h"

namespace gradserve {

// Consecutive floats of an array that is stored in blocks.
struct Range {
  size_t start = 0;
  size_t count = 0;

  size_t end() const { return start + count; }
  size_t block() const { return start / kBlockFloats; }
  size_t offset_in_block() const { return start % kBlockFloats; }
};

// Calls `visit(part)` for each part of `range` that lies within one block.
void ForEachPart(Range range, const auto& visit) {
  while (range.count > 0) {
    const size_t count = std::min(range.count, kBlockFloats - range.offset_in_block());
    visit(Range{range.start, count});
    range = {range.start + count, range.count - count};
  }
}

}  // namespace gradserve
