#include "server/state/dense_state.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace gradserve {
namespace {

Operand Advance(Operand operand, size_t count) {
  return {operand.from + count, operand.to + count};
}

}  // namespace

std::optional<uint32_t> DenseState::Find(const std::string& name) const {
  const auto found = ids_.find(name);
  return found != ids_.end() ? std::optional(found->second) : std::nullopt;
}

DensePlan DenseState::Plan(DenseChange change) const {
  DensePlan plan;
  plan.change = std::move(change);
  PlaceAdded(plan);
  PlanFills(plan);
  PlanRuns(plan);
  PlanMemory(plan);
  return plan;
}

// New tensors start a new block, so that no block ever changes its size.
void DenseState::PlaceAdded(DensePlan& plan) const {
  Range region{block_sizes_.size() * kBlockFloats, 0};
  for (DenseTensor& tensor : plan.change.added) {
    tensor.range.start = region.end();
    region.count += tensor.range.count;
  }
  ForEachPart(region, [&](Range part) { plan.new_block_sizes.push_back(part.count); });
}

void DenseState::PlanFills(DensePlan& plan) const {
  const DenseChange& change = plan.change;
  const Rules& rules = RulesAfter(plan.change);
  for (uint32_t group = 0; group < rules_.size(); ++group) {
    ForEachAccumulator(*rules[group], [&](size_t slot, const Accumulator& accumulator) {
      if (rules_[group]->accumulators()[slot]) return;
      for (const DenseTensor& tensor : tensors_) {
        if (tensor.group != group) continue;
        plan.fills.push_back({ColumnOf(slot), tensor.range, std::nullopt, accumulator.initial});
      }
    });
  }
  const auto start_rule = [&](uint32_t group, Range range) {
    ForEachAccumulator(*rules[group], [&](size_t slot, const Accumulator& accumulator) {
      plan.fills.push_back({ColumnOf(slot), range, std::nullopt, accumulator.initial});
    });
  };
  for (const DenseTensor& tensor : change.added) start_rule(tensor.group, tensor.range);
  for (const auto& [id, group] : change.moves) start_rule(group, tensors_[id].range);
  for (const DenseChange::Load& load : change.loads) {
    const DenseTensor& tensor = load.tensor < tensors_.size()
                                    ? tensors_[load.tensor]
                                    : change.added[load.tensor - tensors_.size()];
    plan.fills.push_back({load.column, tensor.range, load.source});
  }
}

void DenseState::PlanRuns(DensePlan& plan) const {
  const Rules& rules = RulesAfter(plan.change);
  for (const auto& [id, source] : plan.change.gradients) {
    const DenseTensor& tensor = tensors_[id];
    const DensePlan::Run run{tensor.range, source, rules[tensor.group].get(), tensor.steps + 1};
    DensePlan::Run* last = plan.runs.empty() ? nullptr : &plan.runs.back();
    if (last != nullptr && last->rule == run.rule && last->step == run.step &&
        last->range.end() == run.range.start && last->source + last->range.count == source) {
      last->range.count += run.range.count;
    } else {
      plan.runs.push_back(run);
    }
  }
}

// Readers only let go between now and Apply, so this is an upper bound.
void DenseState::PlanMemory(DensePlan& plan) const {
  absl::flat_hash_set<std::pair<size_t, size_t>> counted;
  const auto count = [&](size_t column, Range range) {
    ForEachPart(range, [&](Range part) {
      const size_t index = part.block();
      const bool is_new = index >= block_sizes_.size();
      if (!is_new && columns_[column][index].writable()) return;
      if (!counted.emplace(column, index).second) return;
      const size_t size =
          is_new ? plan.new_block_sizes[index - block_sizes_.size()] : block_sizes_[index];
      const bool grows = is_new || columns_[column][index].empty();
      (grows ? plan.growth_bytes : plan.copy_bytes) += size * sizeof(float);
    });
  };
  for (const DensePlan::Fill& fill : plan.fills) count(fill.column, fill.range);
  const auto count_all = [&](const Rule& rule, Range range) {
    count(kParameterColumn, range);
    ForEachAccumulator(rule,
                       [&](size_t slot, const Accumulator&) { count(ColumnOf(slot), range); });
  };
  for (const DensePlan::Run& run : plan.runs) count_all(*run.rule, run.range);
  const Rules& rules = RulesAfter(plan.change);
  for (const auto& [id, rows] : plan.change.row_gradients) {
    for (const uint64_t row : rows.keys())
      count_all(*rules[tensors_[id].group], tensors_[id].Row(row));
  }
}

DenseUpdate DenseState::Apply(DensePlan plan, const Payload& payload, Reservation reservation,
                              uint64_t version) {
  DenseChange& change = plan.change;
  if (!change.rules.empty()) rules_ = std::move(change.rules);
  block_sizes_.insert(block_sizes_.end(), plan.new_block_sizes.begin(), plan.new_block_sizes.end());
  for (std::vector<Block>& column : columns_) column.resize(block_sizes_.size());
  bytes_ += plan.growth_bytes;
  for (DenseTensor& tensor : change.added) {
    parameter_count_ += tensor.range.count;
    ids_.emplace(tensor.name, tensors_.size());
    tensors_.push_back(std::move(tensor));
  }

  for (const auto& [id, group] : change.moves) {
    tensors_[id].group = group;
    tensors_[id].steps = 0;
  }

  DenseUpdate update;
  for (const DensePlan::Fill& fill : plan.fills) {
    ForEachPart(fill.range, [&](Range part) {
      float* values = Open(fill.column, part, reservation, update.sources).to;
      if (fill.source) {
        payload.CopyTo({*fill.source + (part.start - fill.range.start), part.count}, values);
      } else {
        std::fill_n(values, part.count, fill.value);
      }
    });
  }
  for (const DenseChange::Load& load : change.loads) {
    DenseTensor& tensor = tensors_[load.tensor];
    tensor.steps = load.steps.value_or(tensor.steps);
    tensor.changed_at = version;
  }

  for (const DenseChange::RowGradient& gradient : change.row_gradients) {
    UpdateRows(change, gradient, reservation, update);
    tensors_[gradient.tensor].changed_at = version;
  }
  for (const DensePlan::Run& run : plan.runs) AddPieces(change, run, payload, reservation, update);
  for (const DenseChange::Gradient& gradient : change.gradients) {
    ++tensors_[gradient.tensor].steps;
    tensors_[gradient.tensor].changed_at = version;
  }
  return update;
}

Operand DenseState::Open(size_t column, Range part, Reservation& reservation,
                         std::vector<Block>& replaced) {
  Block& block = columns_[column][part.block()];
  if (!block.writable()) {
    Block old = std::exchange(block, Block(block_sizes_[part.block()], reservation));
    if (!old.empty() && part.count == old.size()) {
      return {replaced.emplace_back(std::move(old)).data(), block.data()};
    }
    if (!old.empty()) std::copy_n(old.data(), old.size(), block.data());
  }
  return Advance({block.data(), block.data()}, part.offset_in_block());
}

Operands DenseState::OpenAll(const DenseChange& change, const Rule& rule, Range part,
                             Reservation& reservation, std::vector<Block>& replaced) {
  Operands operands{.count = part.count,
                    .gradient_scale = change.gradient_scale,
                    .rate_factor = change.rate_factor};
  operands.parameter = Open(kParameterColumn, part, reservation, replaced);
  ForEachAccumulator(rule, [&](size_t slot, const Accumulator&) {
    operands.slots[slot] = Open(ColumnOf(slot), part, reservation, replaced);
  });
  return operands;
}

void DenseState::UpdateRows(const DenseChange& change, const DenseChange::RowGradient& gradient,
                            Reservation& reservation, DenseUpdate& update) {
  DenseTensor& tensor = tensors_[gradient.tensor];
  const Rule& rule = RuleOf(tensor);
  const std::span<const uint64_t> keys = gradient.rows.keys();
  ++tensor.steps;
  for (size_t i = 0; i < keys.size(); ++i) {
    const Range ahead = tensor.Row(keys[std::min(i + 8, keys.size() - 1)]);
    for (size_t column = 0; column < kColumns && ahead.count != 0; ++column) {
      const Block& block = columns_[column][ahead.block()];
      const size_t start = ahead.offset_in_block();
      const size_t end =
          block.empty() ? 0 : std::min(start + std::min<size_t>(ahead.count, 256), block.size());
      for (size_t line = start; line < end; line += 16) __builtin_prefetch(block.data() + line);
    }
    const Range row = tensor.Row(keys[i]);
    ForEachPart(row, [&](Range part) {
      Operands operands = OpenAll(change, rule, part, reservation, update.sources);
      operands.step = tensor.steps;
      operands.gradient = gradient.rows[i] + (part.start - row.start);
      update.in_range &= rule.Update(operands);
    });
  }
}

void DenseState::AddPieces(const DenseChange& change, const DensePlan::Run& run,
                           const Payload& payload, Reservation& reservation, DenseUpdate& update) {
  ForEachPart(run.range, [&](Range part) {
    Operands rest = OpenAll(change, *run.rule, part, reservation, update.sources);
    rest.step = run.step;
    for (size_t position = part.start; position < part.end(); position += rest.count) {
      Range gradient{run.source + (position - run.range.start), 0};
      gradient.count = std::min({part.end() - position, DenseUpdate::kPieceFloats,
                                 kBlockFloats - gradient.offset_in_block()});
      rest.count = gradient.count;
      rest.gradient = payload.View(gradient).data();
      update.pieces.push_back({run.rule, rest, position + rest.count});
      rest.parameter = Advance(rest.parameter, rest.count);
      ForEachAccumulator(*run.rule, [&](size_t slot, const Accumulator&) {
        rest.slots[slot] = Advance(rest.slots[slot], rest.count);
      });
    }
  });
}

std::vector<Segment> DenseState::ShareAll() const {
  std::vector<Segment> segments;
  for (size_t column = 0; column < kColumns; ++column) {
    Range run;
    for (const DenseTensor& tensor : tensors_) {
      if (column != kParameterColumn && !RuleOf(tensor).accumulators()[column - 1]) continue;
      if (tensor.range.start != run.end())
        Share(column, std::exchange(run, {tensor.range.start, 0}), segments);
      run.count += tensor.range.count;
    }
    Share(column, run, segments);
  }
  return segments;
}

void DenseState::Share(size_t column, Range range, std::vector<Segment>& segments,
                       bool rounded) const {
  ForEachPart(range, [&](Range part) {
    const Block& block = columns_[column][part.block()];
    segments.push_back({block, {block.data() + part.offset_in_block(), part.count}, rounded});
  });
}

}  // namespace gradserve
