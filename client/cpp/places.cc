#include "client/cpp/places.h"

#include <numeric>

#include "proto/wire/shape.h"
#include "proto/wire/status.h"

namespace gradserve {

absl::StatusOr<Places> PlaceAfresh(const v1::Snapshot& snapshot, Layout& layout, Recycler& recycler,
                                   Tensors& tensors) {
  std::vector<Input> views;
  std::vector<size_t> counts;
  views.reserve(snapshot.tensor_ids_size() + snapshot.tensors_size());
  for (const uint32_t id : snapshot.tensor_ids()) {
    if (id >= layout.entries().size()) return MalformedReply();
    const Layout::Entry& entry = layout.entries()[id];
    views.emplace_back(entry.name, entry.shape, nullptr).group = entry.group;
    counts.push_back(entry.count);
  }
  for (const v1::Tensor& tensor : snapshot.tensors()) {
    Input& view = views.emplace_back(tensor.name(),
                                     Shape(tensor.shape().begin(), tensor.shape().end()), nullptr);
    view.group = tensor.group();
    view.accumulator = tensor.accumulator();
    view.steps = tensor.steps();
    GS_ASSIGN_OR_RETURN(counts.emplace_back(), ElementCount(view.shape));
  }
  GS_RETURN_IF_ERROR(layout.Learn(snapshot.tensors()));
  const size_t total = std::accumulate(counts.begin(), counts.end(), size_t{0});
  const std::shared_ptr<float> memory = recycler.Allocate(total);
  const float* next = memory.get();
  for (size_t i = 0; i < views.size(); next += counts[i++]) views[i].data = next;
  tensors = Tensors(std::move(views), memory);
  return Places{{memory.get(), total}};
}

absl::StatusOr<Places> PlaceInto(const v1::Snapshot& snapshot, const Layout& layout,
                                 std::span<const Output> out, std::span<const Output* const> by_id,
                                 std::vector<size_t>& filled) {
  Places places;
  places.reserve(out.size());
  filled.clear();
  for (const uint32_t id : snapshot.tensor_ids()) {
    if (id >= by_id.size() || by_id[id] == nullptr) return MalformedReply();
    filled.push_back(by_id[id] - out.data());
    places.emplace_back(by_id[id]->data, layout.entries()[id].count);
  }
  return places;
}

absl::Status PlaceLookups(const v1::Snapshot& snapshot, std::span<const Lookup> lookups,
                          Places& places) {
  if (std::cmp_greater(snapshot.rows_size(), lookups.size())) return MalformedReply();
  for (int i = 0; i < snapshot.rows_size(); ++i) {
    const std::string& found = snapshot.rows(i).found();
    if (found.size() != lookups[i].keys.size()) return MalformedReply();
    std::copy_n(found.begin(), lookups[i].found.size(), lookups[i].found.begin());
    places.push_back(lookups[i].values);
  }
  return absl::OkStatus();
}

}  // namespace gradserve
