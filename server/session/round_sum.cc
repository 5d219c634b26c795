#include "server/session/round_sum.h"

#include <cmath>

#include "proto/wire/options.h"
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

absl::Status RoundSum::Reserve(const DenseState& state) {
  if (const size_t count = state.parameter_count(); count > capacity_) {
    std::optional<Reservation> room = memory_.TryReserve(count * sizeof(float));
    if (!room) return absl::AbortedError(NoRoomError(count * sizeof(float)).message());
    Payload larger = Payload::Scratch(count, *std::move(room));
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

void RoundSum::Fold(const v1::StepRequest& step, const DenseChange& change, const Payload& payload,
                    const DenseState& state) {
  const double given = step.has_weight() ? step.weight() : 1;
  // A power of two brings the weights near 1 without rounding, and so keeps the sum in range.
  if (pushes() == 0) unit_ = std::exp2(-std::ilogb(given));
  const auto weight = static_cast<float>(given * unit_);
  for (const DenseChange::Gradient& gradient : change.gradients) {
    const uint32_t id = gradient.tensor;
    ForEachPair(
        {gradient.source, state.tensors()[id].range.count}, starts_[id], [&](Range from, Range to) {
          Accumulate(payload.View(from), weight, weights_[id] != 0, values_.Mutable(to).data());
        });
    weights_[id] += weight;
  }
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
}

const storage::Record& RoundSum::Finish(const DenseState& state) {
  if (std::exchange(finished_, true)) return record_;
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
  values_.Resize(end);
  return record_;
}

void RoundSum::Clear() {
  std::ranges::fill(weights_, 0);
  total_weight_ = loss_sum_ = loss_weight_ = 0;
  record_.Clear();
  finished_ = false;
}

}  // namespace gradserve
