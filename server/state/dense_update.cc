#include "server/state/dense_update.h"

#include <atomic>

namespace gradserve {

bool DenseUpdate::Run() const {
  bool all_in_range = in_range;
  for (const Piece& piece : pieces) all_in_range &= piece.rule->Update(piece.operands);
  return all_in_range;
}

bool DenseUpdate::Run(ThreadPool& pool, const std::function<void(size_t)>& final_below) const {
  // Small pieces go to a thread together.
  std::vector<size_t> batch_starts = {0};
  size_t floats = 0;
  for (size_t i = 0; i < pieces.size(); ++i) {
    floats += pieces[i].operands.count;
    if (floats < kPieceFloats && i + 1 < pieces.size()) continue;
    batch_starts.push_back(i + 1);
    floats = 0;
  }
  std::atomic<bool> all_in_range = in_range;
  pool.ForEach(
      batch_starts.size() - 1,
      [&](size_t batch) {
        for (size_t i = batch_starts[batch]; i < batch_starts[batch + 1]; ++i) {
          if (!pieces[i].rule->Update(pieces[i].operands)) all_in_range = false;
        }
      },
      [&](size_t batches) { final_below(pieces[batch_starts[batches] - 1].end); });
  return all_in_range;
}

}  // namespace gradserve
