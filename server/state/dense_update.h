// The arithmetic of one step, cut into pieces whose memory is ready. It cannot fail.
#pragma once

#include <functional>
#include <vector>

#include "server/optim/rule.h"
#include "server/state/block.h"
#include "server/state/thread_pool.h"

namespace gradserve {

struct DenseUpdate {
  // Small enough to share out among threads, and for the first reply chunk to leave early.
  static constexpr size_t kPieceFloats = kBlockFloats / 2;

  struct Piece {
    const Rule* rule;
    Operands operands;
    size_t end;  // Where its parameters end in the session's array. Pieces are in this order.
  };

  // Runs on this thread alone. False if a parameter saturated.
  bool Run() const;
  // Also runs on `pool`, and calls `final_below(position)` as parameters become final.
  bool Run(ThreadPool& pool, const std::function<void(size_t)>& final_below) const;

  std::vector<Piece> pieces;
  std::vector<Block> sources;  // Replaced blocks that the pieces read from.
  bool in_range = true;        // Of the sparse part of the step, which is done already.
};

}  // namespace gradserve
