#include "server/session/round_sum.h"

#include <cmath>

#include "proto/wire/options.h"
#include "proto/wire/status.h"
#include "server/optim/reduce.h"
#include "server/session/workers.h"

namespace gradserve {
namespace {

// Calls `visit(from, to)` for stretches that lie within one block at both ends.
void ForEachPair(Range source, size_t destination, const auto& visit) {
  ForEachPart(source, [&](Range part) {
    const size_t start = destination + (part.start - source.start);
    ForEachPart({start, part.count}, [&](Range to) {
      visit(Range{part.start + (to.start - start), to.count}, to);
    });
  });
}

}  // namespace

absl::Status RoundSum::Reserve(const DenseState& state, size_t row_floats) {
  if (size_t count = state.parameter_count() + std::max(row_floats, row_floats_);
      count > capacity_) {
    count += row_floats / 2;
    GS_ASSIGN_OR_RETURN(Reservation room, memory_.Reserve(count * sizeof(float)));
    Payload larger = Payload::Scratch(count, std::move(room));
    if (pushes() > 0) {
      ForEachPart({0, capacity_},
                  [&](Range part) { values_.CopyTo(part, larger.Mutable(part).data()); });
    }
    values_ = std::move(larger);
    memory_.AddState(static_cast<ptrdiff_t>((count - capacity_) * sizeof(float)));
    capacity_ = count;
  }
  for (size_t id = starts_.size(); id < state.tensors().size(); ++id) {
    starts_.push_back(id == 0 ? 0 : starts_.back() + state.tensors()[id - 1].range.count);
    weights_.push_back(0);
  }
  return absl::OkStatus();
}

absl::Status RoundSum::ReserveRows(const StepChange& change, const DenseState& state,
                                   size_t staged_bytes) {
  size_t floats = 0;
  size_t count = 0;
  const auto count_new = [&](const std::string& name, const SummedRows& rows) {
    const auto held = rows_.find(name);
    const auto is_new = [&](uint64_t key) {
      return held == rows_.end() || !held->second.places.contains(key);
    };
    const size_t added = std::ranges::count_if(rows.keys(), is_new);
    count += added;
    floats += added * rows.width();
  };
  for (const auto& [name, rows] : change.tables) count_new(name, rows);
  for (const auto& [id, rows] : change.dense.row_gradients)
    count_new(state.tensors()[id].name, rows);
  // The round's record must stay well within protobuf's 2 GiB.
  if (row_count_ + count > size_t{1} << 27) {
    return absl::ResourceExhaustedError("its round would have more than 2^27 different keys");
  }
  constexpr size_t kBytesAKey = 48;
  if (count != 0) {
    // Waiting cannot free what this push and its round hold themselves.
    const size_t rows = row_floats_ + floats;
    const size_t larger =
        state.parameter_count() + rows > capacity_ ? state.parameter_count() + rows * 3 / 2 : 0;
    GS_RETURN_IF_ERROR(memory_.CouldFit(staged_bytes + (rows + larger) * sizeof(float) +
                                        (row_count_ + count) * kBytesAKey));
  }
  GS_RETURN_IF_ERROR(Reserve(state, row_floats_ + floats));
  GS_ASSIGN_OR_RETURN(Reservation room,
                      memory_.Reserve(floats * sizeof(float) + count * kBytesAKey));
  row_memory_.Merge(std::move(room));
  row_floats_ += floats;
  row_count_ += count;
  return absl::OkStatus();
}

void RoundSum::FoldRows(const std::string& name, const SummedRows& rows, float weight) {
  RowSum& sum = rows_[name];
  sum.width = rows.width();
  sum.places.reserve(rows.size());
  std::vector<RowTerm> terms(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    const auto [entry, is_new] = sum.places.try_emplace(rows.keys()[i], sum.keys.size());
    if (is_new) sum.keys.push_back(entry->first);
    terms[i] = {rows[i], entry->second, !is_new};
  }
  sum.values.resize(sum.keys.size() * sum.width);
  sum.weights.resize(sum.keys.size());
  AccumulateRows(terms, sum.width, weight, sum.values.data());
  for (const RowTerm& term : terms) sum.weights[term.row] += weight;
}

absl::Status RoundSum::Fold(const v1::StepRequest& step, const StepChange& change,
                            const Payload& payload, const DenseState& state) {
  GS_RETURN_IF_ERROR(ReserveRows(change, state, payload.bytes()));
  const double given = step.has_weight() ? step.weight() : 1;
  // A power of two brings the weights near 1 without rounding, and so keeps the sum in range.
  if (pushes() == 0) unit_ = std::exp2(-std::ilogb(given));
  const auto weight = static_cast<float>(given * unit_);
  for (const DenseChange::Gradient& gradient : change.dense.gradients) {
    const uint32_t id = gradient.tensor;
    ForEachPair(
        {gradient.source, state.tensors()[id].range.count}, starts_[id], [&](Range from, Range to) {
          Accumulate(payload.View(from), weight, weights_[id] != 0, values_.Mutable(to).data());
        });
    weights_[id] += weight;
  }
  for (const auto& [name, rows] : change.tables) FoldRows(name, rows, weight);
  for (const auto& [id, rows] : change.dense.row_gradients)
    FoldRows(state.tensors()[id].name, rows, weight);
  total_weight_ += weight;
  if (step.has_loss()) {
    loss_sum_ += weight * step.loss();
    loss_weight_ += weight;
  }
  if (step.has_set()) {
    for (const auto& [name, optimizer] : GroupsOf(step.set())) {
      MutableGroup(*record_.mutable_step()->mutable_set(), name).MergeFrom(optimizer);
    }
  }
  AddContributor(step.identity(), record_);
  return absl::OkStatus();
}

void RoundSum::AddRowsToWholes(const DenseState& state) {
  std::erase_if(rows_, [&](const auto& entry) {
    const std::optional<uint32_t> id = state.Find(entry.first);
    if (!id || weights_[*id] == 0) return false;
    const RowSum& sum = entry.second;
    const DenseTensor& tensor = state.tensors()[*id];
    const bool assigned = !state.RuleOf(tensor).takes_gradients();
    for (size_t i = 0; i < sum.keys.size(); ++i) {
      // Values are averaged over those who pushed them, but Finish divides all rows alike.
      const auto share =
          static_cast<float>(assigned ? weights_[*id] / (weights_[*id] + sum.weights[i]) : 1);
      const float* next = sum.values.data() + i * sum.width;
      ForEachPart({starts_[*id] + (sum.keys[i] - tensor.rows.first) * sum.width, sum.width},
                  [&](Range part) {
                    for (float& value : values_.Mutable(part)) value = (value + *next++) * share;
                  });
    }
    return true;
  });
}

storage::Record& RoundSum::Finish(const Model& model) {
  if (std::exchange(finished_, true)) return record_;
  const DenseState& state = model.state();
  AddRowsToWholes(state);
  v1::StepRequest& step = *record_.mutable_step();
  if (loss_weight_ != 0) step.set_loss(loss_sum_ / loss_weight_);
  size_t end = 0;
  for (uint32_t id = 0; id < weights_.size(); ++id) {
    if (weights_[id] == 0) continue;
    const DenseTensor& tensor = state.tensors()[id];
    // A missing gradient counts as zero, but a missing value does not.
    const auto weight =
        static_cast<float>(state.RuleOf(tensor).takes_gradients() ? total_weight_ : weights_[id]);
    ForEachPair({starts_[id], tensor.range.count}, end, [&](Range from, Range to) {
      Divide(values_.View(from), weight, values_.Mutable(to).data());
    });
    step.add_tensor_ids(id);
    end += tensor.range.count;
  }
  for (auto& [name, sum] : rows_) {
    if (model.RuleNamed(name).takes_gradients()) {
      Divide(sum.values, static_cast<float>(total_weight_), sum.values.data());
    } else {
      for (size_t i = 0; i < sum.keys.size(); ++i) {
        const std::span row(sum.values.data() + i * sum.width, sum.width);
        Divide(row, static_cast<float>(sum.weights[i]), row.data());
      }
    }
    values_.CopyFrom(sum.values.data(), {end, sum.values.size()});
    end += sum.values.size();
    v1::Rows& rows = *step.add_rows();
    rows.set_name(name);
    rows.mutable_keys()->Add(sum.keys.begin(), sum.keys.end());
  }
  values_.Resize(end);
  return record_;
}

void RoundSum::Clear() {
  std::ranges::fill(weights_, 0);
  total_weight_ = loss_sum_ = loss_weight_ = 0;
  rows_.clear();
  row_floats_ = row_count_ = 0;
  row_memory_ = {};
  record_.Clear();
  finished_ = false;
}

}  // namespace gradserve
