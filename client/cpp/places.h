// Where the data of a snapshot goes: into new memory, or into the caller's.
#pragma once

#include <span>
#include <vector>

#include "client/cpp/layout.h"
#include "client/cpp/recycler.h"

namespace gradserve {

// Also teaches `layout` any tensors that are new.
absl::StatusOr<Places> PlaceAfresh(const v1::Snapshot& snapshot, Layout& layout, Recycler& recycler,
                                   Tensors& tensors);

// `by_id` points into `out`. Lists in `filled` the positions in `out` that the snapshot has.
absl::StatusOr<Places> PlaceInto(const v1::Snapshot& snapshot, const Layout& layout,
                                 std::span<const Output> out, std::span<const Output* const> by_id,
                                 std::vector<size_t>& filled);

// Appends to `places`, and sets the lookups' `found`.
absl::Status PlaceLookups(const v1::Snapshot& snapshot, std::span<const Lookup> lookups,
                          Places& places);

}  // namespace gradserve
