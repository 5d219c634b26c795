#include "server/session/selection.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"
#include "server/session/validate.h"

namespace gradserve {

Selection::Selection(const v1::Selection& request)
    : accumulators_(request.accumulators()),
      bfloat16_(request.bfloat16()),
      known_tensors_(accumulators_ ? 0 : request.known_tensors()) {
  if (request.has_changed_since()) changed_since_ = request.changed_since();
  if (request.has_if_newer_than()) if_newer_than_ = request.if_newer_than();
}

absl::StatusOr<Selection> Selection::Make(const v1::Selection& request, const Model& model,
                                          std::optional<size_t> max_bytes) {
  const DenseState& state = model.state();
  Selection selection(request);
  GS_ASSIGN_OR_RETURN(selection.lookups_, Lookups::Make(request, model));
  std::vector<uint32_t>& ids = selection.ids_;
  for (const uint32_t id : request.tensor_ids()) {
    GS_RETURN_IF_ERROR(CheckTensorId(state, id));
    ids.push_back(id);
  }
  for (const std::string& name : request.names()) {
    GS_ASSIGN_OR_RETURN(ids.emplace_back(), FindTensor(state, name));
  }
  if (!std::ranges::is_sorted(ids)) std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  if (request.none()) {
    ids.clear();
  } else if (ids.empty()) {
    ids.resize(state.tensors().size());
    std::iota(ids.begin(), ids.end(), 0);
    std::erase_if(ids, [&](uint32_t id) {
      return std::ranges::binary_search(selection.lookups_.tensors(), id);
    });
  }

  size_t bytes = selection.lookups_.bytes();
  for (const uint32_t id : ids) {
    const DenseTensor& tensor = state.tensors()[id];
    size_t columns = 1;
    if (request.accumulators())
      ForEachAccumulator(state.RuleOf(tensor), [&](size_t, const Accumulator&) { ++columns; });
    bytes += columns * tensor.range.count * sizeof(float);
  }
  if (max_bytes && bytes > *max_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the reply would hold ", BytesText(bytes), "; expected at most ",
                     BytesText(*max_bytes), ". Select fewer tensors, or use the Exchange stream"));
  }
  // A unary reply lists its values, and is then serialized.
  if (max_bytes && model.version() >= selection.if_newer_than_.value_or(0))
    GS_RETURN_IF_ERROR(model.memory().CouldFit(2 * bytes));
  return selection;
}

void Selection::Take(const Model& model, v1::Snapshot& snapshot, Reply& reply) {
  if (if_newer_than_ && snapshot.version() <= *if_newer_than_) return;

  const DenseState& state = model.state();
  std::vector<Segment>& data = reply.data;
  for (const uint32_t id : ids_) {
    const DenseTensor& tensor = state.tensors()[id];
    if (changed_since_ && tensor.changed_at <= *changed_since_) continue;
    if (id < known_tensors_) {
      snapshot.add_tensor_ids(id);
    } else {
      model.DescribeTensor(id, *snapshot.add_tensors());
    }
    if (accumulators_) {
      state.Share(kParameterColumn, tensor.range, data);
      ForEachAccumulator(state.RuleOf(tensor), [&](size_t slot, const Accumulator& accumulator) {
        v1::Tensor& described = *snapshot.add_tensors();
        model.DescribeTensor(id, described);
        described.set_accumulator(std::string(accumulator.name));
        state.Share(ColumnOf(slot), tensor.range, data);
      });
      continue;
    }
    const bool rounded = bfloat16_ && state.RuleOf(tensor).takes_gradients();
    if (!runs_.empty() && runs_.back().range.end() == tensor.range.start &&
        runs_.back().rounded == rounded) {
      runs_.back().range.count += tensor.range.count;
    } else {
      runs_.push_back({tensor.range, rounded});
    }
  }
  for (const auto& [range, rounded] : runs_) state.Share(kParameterColumn, range, data, rounded);
  lookups_.Take(model, snapshot, reply);
}

size_t Selection::FloatsBelow(size_t position) {
  for (; runs_passed_ < runs_.size(); ++runs_passed_) {
    const Range range = runs_[runs_passed_].range;
    if (position < range.end()) {
      return floats_passed_ + (std::max(position, range.start) - range.start);
    }
    floats_passed_ += range.count;
  }
  return floats_passed_;
}

}  // namespace gradserve
