#include "client/cpp/shards/scatter.h"

#include <memory>
#include <numeric>

#include "proto/wire/shape.h"

namespace gradserve {
namespace {

using RowsList = google::protobuf::RepeatedPtrField<v1::Rows>;

// Copies of `header`, each naming its shard.
std::vector<Request> Address(const v1::ExchangeRequest& header, const Lineup& lineup) {
  std::vector<Request> requests(lineup.servers.size(), {header});
  for (size_t shard = 0; shard < requests.size(); ++shard)
    *requests[shard].header.mutable_shard() = lineup.shard(shard);
  return requests;
}

void DealTensor(const Split& split, const Values& values, std::span<Request> requests) {
  for (size_t shard = 0; shard < requests.size(); ++shard) {
    const RowRange rows = split.RowsOf(shard);
    if (rows.count != 0)
      requests[shard].data.push_back(
          values.Part(rows.first * split.width(), rows.count * split.width()));
  }
}

// Adds each shard's keys to the list that `list_of(header)` returns. `tensor` is null for a table.
Positions DealKeys(const v1::Rows& rows, const Catalog::Entry* tensor, std::span<Request> requests,
                   const auto& list_of) {
  Positions positions(requests.size());
  for (uint32_t i = 0; const uint64_t key : rows.keys()) {
    // Any shard can refuse a row that the tensor lacks.
    const bool is_row = tensor != nullptr && key < tensor->split.rows();
    positions[is_row ? tensor->split.ShardOf(key) : ShardOfKey(key, requests.size())].push_back(
        i++);
  }
  for (size_t shard = 0; shard < requests.size(); ++shard) {
    v1::Rows& part = *list_of(requests[shard].header).Add();
    part.set_name(rows.name());
    part.set_width(rows.width());
    part.mutable_keys()->Reserve(static_cast<int>(positions[shard].size()));
    for (const uint32_t i : positions[shard])
      part.mutable_keys()->AddAlreadyReserved(KeysOf(rows)[i]);
  }
  return positions;
}

void DealRows(const Positions& positions, size_t width, const Values& values,
              std::span<Request> requests) {
  for (size_t shard = 0; shard < requests.size(); ++shard) {
    std::vector<Values>& data = requests[shard].data;
    data.reserve(data.size() + positions[shard].size());
    for (const size_t i : positions[shard]) data.push_back(values.Part(i * width, width));
  }
}

// Reads the records that start at `starts`, each of `size` bytes, as one run of bytes.
Generated Picked(const Generated& source, std::vector<size_t> starts, size_t size) {
  const size_t bytes = starts.size() * size;
  return {bytes,
          [&source, starts = std::move(starts), size](size_t offset, std::span<std::byte> into) {
            while (!into.empty()) {
              const auto piece = into.first(std::min(into.size(), size - offset % size));
              source.fill(starts[offset / size] + offset % size, piece);
              offset += piece.size();
              into = into.subspan(piece.size());
            }
          }};
}

// Deals `count` records of `size` bytes, from `start` on. Returns how many each shard gets.
std::vector<size_t> DealRecords(const Generated& source, size_t start, size_t count, size_t size,
                                std::span<Request> requests) {
  std::vector<std::vector<size_t>> starts(requests.size());
  for (size_t offset = start; offset < start + count * size; offset += size) {
    uint64_t key = 0;
    source.fill(offset, std::as_writable_bytes(std::span(&key, 1)));
    starts[ShardOfKey(key, requests.size())].push_back(offset);
  }
  std::vector<size_t> counts;
  for (size_t shard = 0; shard < requests.size(); ++shard) {
    counts.push_back(starts[shard].size());
    requests[shard].generated.push_back(Picked(source, std::move(starts[shard]), size));
  }
  return counts;
}

void DealTables(const Request& whole, std::span<Request> requests) {
  const bool opens = whole.header.has_open();
  const auto& listed = opens ? whole.header.open().records() : whole.header.edit().records();
  for (int i = 0; i < listed.size(); ++i) {
    const Generated& source = whole.generated[i];
    const size_t row_bytes =
        source.bytes - std::min(source.bytes, listed[i].candidates() * sizeof(RowHeader));
    const auto rows = DealRecords(source, 0, listed[i].rows(),
                                  row_bytes / std::max<size_t>(listed[i].rows(), 1), requests);
    const auto candidates =
        DealRecords(source, row_bytes, listed[i].candidates(), sizeof(RowHeader), requests);
    for (size_t shard = 0; shard < requests.size(); ++shard) {
      v1::ExchangeRequest& header = requests[shard].header;
      v1::TableRecords& part = *(opens ? header.mutable_open()->mutable_records(i)
                                       : header.mutable_edit()->mutable_records(i));
      part.set_rows(rows[shard]);
      part.set_candidates(candidates[shard]);
    }
  }
}

void ShareProgress(const Request& whole, std::span<Request> requests) {
  if (!whole.progress) return;
  const size_t total = whole.bytes();
  const auto sent = std::make_shared<std::vector<size_t>>(requests.size());
  for (size_t shard = 0; shard < requests.size(); ++shard) {
    requests[shard].progress = [&whole, sent, shard, total](size_t done, size_t) {
      (*sent)[shard] = done;
      whole.progress(std::accumulate(sent->begin(), sent->end(), size_t{0}), total);
    };
  }
}

// Gives a selection the shard's own ids.
void Translate(const Catalog& catalog, size_t shard, v1::Selection& selection) {
  for (uint32_t& id : *selection.mutable_tensor_ids()) id = catalog.whole()[id]->ids[shard];
  const auto held = catalog.of_shard(shard);
  const auto unknown = std::ranges::find_if(held, [&](const Catalog::Entry* entry) {
    return entry->whole_id.value_or(UINT32_MAX) >= selection.known_tensors();
  });
  selection.set_known_tensors(unknown - held.begin());
}

}  // namespace

std::vector<const v1::Tensor*> UploadedTensors(const v1::ExchangeRequest& header) {
  std::vector<const v1::Tensor*> tensors = TensorsOf(header);
  std::erase_if(tensors, std::mem_fn(&v1::Tensor::zeros));
  return tensors;
}

std::vector<Request> ScatterJoin(v1::ExchangeRequest open, const Lineup& lineup) {
  open.mutable_open()->set_join_only(true);
  open.mutable_open()->clear_records();
  return Address(open, lineup);
}

std::vector<Request> ScatterUpload(const Request& whole, const Lineup& lineup) {
  v1::ExchangeRequest common = whole.header;
  if (common.has_edit()) common.mutable_edit()->clear_load_rows();
  std::vector<Request> requests = Address(common, lineup);
  auto next = whole.data.begin();
  for (const v1::Tensor* tensor : UploadedTensors(whole.header))
    DealTensor(Split(tensor->name(), ShapeOf(*tensor), requests.size()), *next++, requests);
  const auto list_of = [](v1::ExchangeRequest& header) -> RowsList& {
    return *header.mutable_edit()->mutable_load_rows();
  };
  for (const v1::Rows& rows : whole.header.edit().load_rows())
    DealRows(DealKeys(rows, nullptr, requests, list_of), rows.width(), *next++, requests);
  DealTables(whole, requests);
  ShareProgress(whole, requests);
  return requests;
}

std::vector<Request> ScatterStep(const Request& whole, const Lineup& lineup, const Catalog& catalog,
                                 std::vector<Positions>& lookups) {
  v1::ExchangeRequest common = whole.header;
  RowsList wanted;
  wanted.Swap(MutableSelection(common).mutable_lookups());
  if (common.has_step()) common.mutable_step()->clear_rows();
  std::vector<Request> requests = Address(common, lineup);
  for (size_t shard = 0; shard < requests.size(); ++shard) {
    v1::ExchangeRequest& header = requests[shard].header;
    Translate(catalog, shard, MutableSelection(header));
    if (!header.has_step()) continue;
    for (uint32_t& id : *header.mutable_step()->mutable_tensor_ids())
      id = catalog.whole()[id]->ids[shard];
  }
  auto next = whole.data.begin();
  for (const uint32_t id : whole.header.step().tensor_ids())
    DealTensor(catalog.whole()[id]->split, *next++, requests);
  const auto pushed = [](v1::ExchangeRequest& header) -> RowsList& {
    return *header.mutable_step()->mutable_rows();
  };
  for (const v1::Rows& rows : whole.header.step().rows())
    DealRows(DealKeys(rows, catalog.Find(rows.name()), requests, pushed), rows.width(), *next++,
             requests);
  const auto asked = [](v1::ExchangeRequest& header) -> RowsList& {
    return *MutableSelection(header).mutable_lookups();
  };
  for (const v1::Rows& rows : wanted)
    lookups.push_back(DealKeys(rows, catalog.Find(rows.name()), requests, asked));
  return requests;
}

}  // namespace gradserve
