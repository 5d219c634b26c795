// The weighted sum of a round's gradients, folded as they arrive. Not thread-safe.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/session/model.h"

namespace gradserve {

class RoundSum {
 public:
  explicit RoundSum(MemoryBudget& memory) : memory_(memory) {}
  ~RoundSum() { memory_.AddState(-static_cast<ptrdiff_t>(capacity_ * sizeof(float))); }

  // Makes room for one gradient, and keeps it: staged pushes could otherwise fill the budget while
  // they wait for it. ABORTED means that memory is short for now.
  absl::Status Reserve(const DenseState& state, size_t row_floats = 0);

  // `change` is the validated form of `step`. Changes nothing if it fails.
  absl::Status Fold(const v1::StepRequest& step, const StepChange& change, const Payload& payload,
                    const DenseState& state);

  // Turns the sum into the mean, if it has not yet. The record's payload is `mean()`.
  storage::Record& Finish(const Model& model);
  const Payload& mean() const { return values_; }
  bool finished() const { return finished_; }

  size_t pushes() const { return record_.contributors_size(); }
  size_t row_floats() const { return row_floats_; }
  void Clear();

 private:
  // The rows that the round has for one table or tensor, in the order of their arrival.
  struct RowSum {
    size_t width = 0;
    absl::flat_hash_map<uint64_t, size_t> places;
    std::vector<uint64_t> keys;
    std::vector<float> values;
    std::vector<double> weights;
  };

  absl::Status ReserveRows(const StepChange& change, const DenseState& state, size_t staged_bytes);
  void FoldRows(const std::string& name, const SummedRows& rows, float weight);
  // For tensors that one worker pushed whole and another by rows.
  void AddRowsToWholes(const DenseState& state);

  MemoryBudget& memory_;
  Payload values_;  // Every tensor, end to end, and then room for the rows.
  size_t capacity_ = 0;
  std::vector<size_t> starts_;
  std::vector<double> weights_;  // By tensor, of the pushes that had it.
  std::map<std::string, RowSum> rows_;
  size_t row_floats_ = 0;
  size_t row_count_ = 0;
  Reservation row_memory_;
  double unit_ = 0;
  double total_weight_ = 0;
  double loss_sum_ = 0;
  double loss_weight_ = 0;
  storage::Record record_;
  bool finished_ = false;
};

}  // namespace gradserve
