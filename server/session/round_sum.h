// The weighted sum of a round's gradients, folded as they arrive. Not thread-safe.
#pragma once

#include <vector>

#include "server/state/dense_state.h"
#include "server/storage/format.pb.h"

namespace gradserve {

class RoundSum {
 public:
  explicit RoundSum(MemoryBudget& memory) : memory_(memory) {}
  ~RoundSum() { memory_.AddState(-static_cast<ptrdiff_t>(capacity_ * sizeof(float))); }

  // Makes room for one gradient, and keeps it: staged pushes could otherwise fill the budget while
  // they wait for it. ABORTED means that memory is short for now.
  absl::Status Reserve(const DenseState& state);

  // `change` is the validated form of `step`. Call Reserve first.
  void Fold(const v1::StepRequest& step, const DenseChange& change, const Payload& payload,
            const DenseState& state);

  // Turns the sum into the mean, if it has not yet. The record's payload is `mean()`.
  const storage::Record& Finish(const DenseState& state);
  const Payload& mean() const { return values_; }
  bool finished() const { return finished_; }

  size_t pushes() const { return record_.contributors_size(); }
  void Clear();

 private:
  MemoryBudget& memory_;
  Payload values_;  // Every tensor, end to end.
  size_t capacity_ = 0;
  std::vector<size_t> starts_;
  std::vector<double> weights_;  // By tensor, of the pushes that had it.
  double unit_ = 0;
  double total_weight_ = 0;
  double loss_sum_ = 0;
  double loss_weight_ = 0;
  storage::Record record_;
  bool finished_ = false;
};

}  // namespace gradserve
