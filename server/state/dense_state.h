// A session's dense tensors and their accumulators. Not thread-safe, but the segments that it
// shares may be read anywhere.
//
// The tensors lie end to end in one array of blocks, the parameter column. Each accumulator slot
// is a parallel column. So neighbouring tensors are updated in one pass and sent as one slice,
// however small they are. A block that someone still reads is replaced, never overwritten.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "proto/wire/shards.h"
#include "server/optim/rule.h"
#include "server/state/dense_update.h"
#include "server/state/payload.h"
#include "server/state/summed_rows.h"

namespace gradserve {

inline constexpr size_t kParameterColumn = 0;
constexpr size_t ColumnOf(size_t slot) { return slot + 1; }

using Rules = std::vector<std::shared_ptr<const Rule>>;  // By group.

struct DenseTensor {
  std::string name;
  std::vector<int64_t> shape;
  uint32_t group = 0;
  Range range;  // For a tensor that is being added, only the count matters.
  uint64_t steps = 0;
  uint64_t changed_at = 0;  // A version.
  std::vector<std::string> aliases;
  RowRange rows;  // Those that `range` holds. In a shard, they are not all that `shape` has.

  // Along the first dimension, which it must have.
  Range Row(uint64_t index) const {
    const size_t width = range.count / std::max<size_t>(rows.count, 1);
    return {range.start + (index - rows.first) * width, width};
  }
};

// A change that has been validated. It takes effect in the order of the fields.
struct DenseChange {
  struct Load {
    uint32_t tensor;
    size_t column;
    std::optional<size_t> source;  // A position in the payload. None means zeros.
    std::optional<uint64_t> steps;
  };
  struct Move {
    uint32_t tensor;
    uint32_t group;
  };
  struct Gradient {
    uint32_t tensor;
    size_t source;
  };

  struct RowGradient {
    uint32_t tensor;
    SummedRows rows;
  };

  Rules rules;  // Empty to keep them. An accumulator that comes into use starts afresh.
  std::vector<DenseTensor> added;
  std::vector<Move> moves;  // Each starts its new group's rule afresh.
  std::vector<Load> loads;
  std::vector<Gradient> gradients;         // By rising tensor id. Only `rules` may go with them.
  std::vector<RowGradient> row_gradients;  // For other tensors.
  float gradient_scale = 1;
  double rate_factor = 1;
};

// A change, with what it will write and the memory that this takes.
struct DensePlan {
  struct Fill {
    size_t column;
    Range range;
    std::optional<size_t> source;
    float value = 0;
  };
  // Neighbouring tensors that share a rule and a step count.
  struct Run {
    Range range;
    size_t source;
    const Rule* rule;
    uint64_t step;
  };

  DenseChange change;
  std::vector<size_t> new_block_sizes;
  std::vector<Fill> fills;
  std::vector<Run> runs;
  size_t growth_bytes = 0;  // For blocks that do not exist yet.
  size_t copy_bytes = 0;    // For blocks that are being read.
};

class DenseState {
 public:
  const std::vector<DenseTensor>& tensors() const { return tensors_; }
  std::optional<uint32_t> Find(const std::string& name) const;
  const Rule& RuleOf(const DenseTensor& tensor) const { return *rules_[tensor.group]; }
  size_t parameter_count() const { return parameter_count_; }
  size_t bytes() const { return bytes_; }

  void SetChangedAt(uint32_t id, uint64_t version) { tensors_[id].changed_at = version; }

  DensePlan Plan(DenseChange change) const;

  // Makes the change, except for the arithmetic of whole tensors: run the result before anyone
  // reads the values and while `payload` lives. `reservation` covers the plan's growth and copies.
  DenseUpdate Apply(DensePlan plan, const Payload& payload, Reservation reservation,
                    uint64_t version);

  // Appends the values of `range` without copying them.
  void Share(size_t column, Range range, std::vector<Segment>& segments,
             bool rounded = false) const;

  // Every value, column after column, and within a column tensor after tensor.
  std::vector<Segment> ShareAll() const;

 private:
  static constexpr size_t kColumns = 1 + kSlots;

  const Rules& RulesAfter(const DenseChange& change) const {
    return change.rules.empty() ? rules_ : change.rules;
  }
  void PlaceAdded(DensePlan& plan) const;
  void PlanFills(DensePlan& plan) const;
  void PlanRuns(DensePlan& plan) const;
  void PlanMemory(DensePlan& plan) const;

  // Makes the block of `part` writable, and returns where to read and write `part`. A block that
  // others read is copied, unless `part` is all of it: then the old one joins `replaced`.
  Operand Open(size_t column, Range part, Reservation& reservation, std::vector<Block>& replaced);
  // The operands of `rule` for `part`, but for the gradient.
  Operands OpenAll(const DenseChange& change, const Rule& rule, Range part,
                   Reservation& reservation, std::vector<Block>& replaced);
  void UpdateRows(const DenseChange& change, const DenseChange::RowGradient& gradient,
                  Reservation& reservation, DenseUpdate& update);
  void AddPieces(const DenseChange& change, const DensePlan::Run& run, const Payload& payload,
                 Reservation& reservation, DenseUpdate& update);

  std::vector<DenseTensor> tensors_;
  absl::flat_hash_map<std::string, uint32_t> ids_;
  Rules rules_;
  std::vector<size_t> block_sizes_;
  std::array<std::vector<Block>, kColumns> columns_;  // Empty blocks where no tensor needs one.
  size_t parameter_count_ = 0;
  size_t bytes_ = 0;
};

}  // namespace gradserve
