#include "client/cpp/shards/gather.h"

#include <cstring>

#include "proto/wire/status.h"

namespace gradserve {
namespace {

// Calls `visit(id)` for each stretch of tensor data in a snapshot, in order.
void ForEachListed(const v1::Snapshot& snapshot, const auto& visit) {
  for (const uint32_t id : snapshot.tensor_ids()) visit(id);
  for (const v1::Tensor& tensor : snapshot.tensors()) visit(tensor.id());
}

}  // namespace

absl::StatusOr<Gather::Fit> Gather::Plan(std::span<const v1::Snapshot* const> snapshots,
                                         v1::Snapshot& merged) {
  placed_ = false;
  floats_ = 0;
  sources_.assign(snapshots.size(), {});
  if (const Fit fit = CountTensors(snapshots); fit != Fit::kWhole) return fit;
  PlanTensors(snapshots, merged);
  GS_RETURN_IF_ERROR(PlanLookups(snapshots, merged));
  PlanTables(snapshots, merged);
  return Fit::kWhole;
}

Gather::Fit Gather::CountTensors(std::span<const v1::Snapshot* const> snapshots) {
  bool known = true;
  bool even = true;
  for (size_t shard = 0; shard < snapshots.size(); ++shard) {
    std::vector<uint32_t> columns(catalog_.whole().size());
    const auto held = catalog_.of_shard(shard);
    ForEachListed(*snapshots[shard], [&](uint32_t id) {
      known &= id < held.size();
      if (known && held[id]->whole_id) ++columns[*held[id]->whole_id];
    });
    if (shard == 0) columns_ = columns;
    even &= columns == columns_;
  }
  return !known ? Fit::kUnknownTensor : even ? Fit::kWhole : Fit::kUneven;
}

void Gather::PlanTensors(std::span<const v1::Snapshot* const> snapshots, v1::Snapshot& merged) {
  const uint32_t known = selection_.accumulators() ? 0 : selection_.known_tensors();
  std::vector<size_t> starts(columns_.size());
  for (uint32_t id = 0; id < columns_.size(); ++id) {
    if (columns_[id] == 0) continue;
    const Split& split = catalog_.whole()[id]->split;
    starts[id] = std::exchange(floats_, floats_ + columns_[id] * split.rows() * split.width());
    if (id < known) merged.add_tensor_ids(id);
  }
  for (const v1::Tensor& tensor : snapshots[0]->tensors()) {
    const std::optional<uint32_t> id = catalog_.of_shard(0)[tensor.id()]->whole_id;
    if (id && *id >= known) (*merged.add_tensors() = tensor).set_id(*id);
  }
  std::stable_sort(merged.mutable_tensors()->pointer_begin(),
                   merged.mutable_tensors()->pointer_end(),
                   [](const v1::Tensor* a, const v1::Tensor* b) { return a->id() < b->id(); });
  for (size_t shard = 0; shard < snapshots.size(); ++shard) {
    std::vector<size_t> next = starts;
    ForEachListed(*snapshots[shard], [&](uint32_t own_id) {
      const auto& [split, ids, holders, id] = *catalog_.of_shard(shard)[own_id];
      const RowRange rows = split.RowsOf(shard);
      AddRun(shard, id ? next[*id] + rows.first * split.width() : kNowhere,
             rows.count * split.width());
      if (id) next[*id] += split.rows() * split.width();
    });
  }
}

absl::Status Gather::PlanLookups(std::span<const v1::Snapshot* const> snapshots,
                                 v1::Snapshot& merged) {
  for (int i = 0; i < std::ssize(lookups_); ++i) {
    v1::Rows& rows = *merged.add_rows();
    rows.mutable_found()->resize(selection_.lookups(i).keys_size());
    for (size_t shard = 0; shard < snapshots.size(); ++shard) {
      const std::vector<uint32_t>& positions = lookups_[i][shard];
      if (i >= snapshots[shard]->rows_size()) return MalformedReply();
      const v1::Rows& part = snapshots[shard]->rows(i);
      if (shard == 0) rows.set_width(part.width());
      if (part.found().size() != positions.size() || part.width() != rows.width())
        return MalformedReply();
      for (size_t j = 0; j < positions.size(); ++j) {
        (*rows.mutable_found())[positions[j]] = part.found()[j];
        AddRun(shard, floats_ + positions[j] * rows.width(), rows.width());
      }
    }
    floats_ += rows.found().size() * rows.width();
  }
  return absl::OkStatus();
}

void Gather::PlanTables(std::span<const v1::Snapshot* const> snapshots, v1::Snapshot& merged) {
  *merged.mutable_tables() = snapshots[0]->tables();
  for (const v1::Snapshot* snapshot : snapshots.subspan(1))
    MergeTables(snapshot->tables(), *merged.mutable_tables());
  // For each table, where its next rows go, and its next candidates.
  absl::flat_hash_map<std::string, std::array<size_t, 2>> next;
  for (const v1::Table& table : merged.tables()) {
    const size_t end = floats_ + RecordFloats(table.dim(), table.held());
    next[table.name()] = {std::exchange(floats_, end),
                          end - table.held().candidates() * kRowHeaderFloats};
  }
  for (size_t shard = 0; shard < snapshots.size(); ++shard) {
    for (const v1::Table& table : snapshots[shard]->tables()) {
      const size_t candidates = table.held().candidates() * kRowHeaderFloats;
      const std::array sizes = {RecordFloats(table.dim(), table.held()) - candidates, candidates};
      const auto found = next.find(table.name());
      for (size_t kind = 0; kind < 2; ++kind) {
        AddRun(shard,
               found == next.end()
                   ? kNowhere
                   : std::exchange(found->second[kind], found->second[kind] + sizes[kind]),
               sizes[kind]);
      }
    }
  }
}

void Gather::AddRun(size_t shard, size_t first_float, size_t floats) {
  if (floats == 0) return;
  sources_[shard].runs.push_back(
      {first_float == kNowhere ? kNowhere : first_float * sizeof(float), floats * sizeof(float)});
}

absl::Status Gather::Place(const v1::ExchangeResponse& merged) {
  GS_ASSIGN_OR_RETURN(places_, whole_.place ? whole_.place(merged) : Places());
  place_ends_.clear();
  for (size_t end = 0; const std::span<float> place : places_)
    place_ends_.push_back(end += place.size_bytes());
  if (!whole_.consume && (places_.empty() ? 0 : place_ends_.back()) != floats_ * sizeof(float))
    return MalformedReply();
  placed_ = true;
  return absl::OkStatus();
}

absl::Status Gather::Take(size_t shard, std::span<const std::byte> piece) {
  while (placed_ && !piece.empty()) {
    Source& source = sources_[shard];
    if (source.next == source.runs.size()) return MalformedReply();
    Run& run = source.runs[source.next];
    const size_t size = std::min(piece.size(), run.size);
    if (run.start != kNowhere)
      GS_RETURN_IF_ERROR(Store(std::exchange(run.start, run.start + size), piece.first(size)));
    if ((run.size -= size) == 0) ++source.next;
    piece = piece.subspan(size);
  }
  return absl::OkStatus();
}

absl::Status Gather::Store(size_t offset, std::span<const std::byte> piece) {
  if (whole_.consume) return whole_.consume(offset, piece);
  const size_t index = std::ranges::upper_bound(place_ends_, offset) - place_ends_.begin();
  if (index == places_.size() || offset + piece.size() > place_ends_[index])
    return MalformedReply();
  std::memcpy(std::as_writable_bytes(places_[index]).last(place_ends_[index] - offset).data(),
              piece.data(), piece.size());
  return absl::OkStatus();
}

bool Gather::finished() const {
  return std::ranges::all_of(
      sources_, [](const Source& source) { return source.next == source.runs.size(); });
}

}  // namespace gradserve
