#include "client/cpp/places.h"

#include "proto/wire/shape.h"
#include "proto/wire/status.h"

namespace gradserve {

absl::StatusOr<Places> PlaceAfresh(const v1::Snapshot& snapshot, Layout& layout, Recycler& recycler,
                                   Tensors& tensors) {
  GS_RETURN_IF_ERROR(layout.Learn(snapshot.tensors()));
  size_t total = 0;
  for (const uint32_t id : snapshot.tensor_ids()) {
    if (id >= layout.entries().size()) return MalformedReply();
    total += layout.entries()[id].count;
  }
  for (const v1::Tensor& tensor : snapshot.tensors()) {
    GS_ASSIGN_OR_RETURN(const size_t count, ElementCount(ShapeOf(tensor)));
    total += count;
  }

  const std::shared_ptr<ReplyBuffer> buffer = recycler.Allocate(total);
  InputList& list = buffer->views();
  const float* next = buffer->values().data();
  for (const uint32_t id : snapshot.tensor_ids()) {
    const Layout::Entry& entry = layout.entries()[id];
    list.Add(entry.name, entry.shape, next).group = entry.group;
    next += entry.count;
  }
  for (const v1::Tensor& tensor : snapshot.tensors()) {
    Input& view = list.Add(tensor.name(), ShapeOf(tensor), next);
    view.group = tensor.group();
    view.accumulator = tensor.accumulator();
    view.steps = tensor.steps();
    next += *ElementCount(view.shape);
  }
  tensors = Tensors(list.views(), buffer);
  return Places{buffer->values()};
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
