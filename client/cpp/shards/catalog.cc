#include "client/cpp/shards/catalog.h"

#include "client/cpp/request.h"
#include "proto/wire/shape.h"
#include "proto/wire/status.h"

namespace gradserve {

absl::StatusOr<google::protobuf::RepeatedPtrField<v1::Tensor>> Catalog::Learn(
    std::span<const v1::SessionInfo* const> infos) {
  const size_t shards = by_shard_.size();
  for (size_t shard = 0; shard < shards; ++shard) {
    for (const v1::Tensor& tensor : infos[shard]->tensors()) {
      if (tensor.id() != by_shard_[shard].size()) continue;
      GS_RETURN_IF_ERROR(ElementCount(ShapeOf(tensor)).status());
      Entry*& entry = by_name_and_shape_[ShapeText(ShapeOf(tensor)) + tensor.name()];
      if (entry == nullptr) {
        entry = &entries_.emplace_back(
            Entry{Split(tensor.name(), ShapeOf(tensor), shards), std::vector<uint32_t>(shards)});
      }
      by_shard_[shard].push_back(entry);
      entry->ids[shard] = tensor.id();
      if (++entry->holders != shards) continue;
      entry->whole_id = whole_.size();
      whole_.push_back(whole_by_name_[tensor.name()] = entry);
    }
  }
  google::protobuf::RepeatedPtrField<v1::Tensor> described;
  for (const Entry* entry : whole_) {
    // A brief description lists none, and a shard that has gone back may list fewer.
    if (std::cmp_greater_equal(entry->ids[0], infos[0]->tensors_size())) break;
    (*described.Add() = infos[0]->tensors(static_cast<int>(entry->ids[0])))
        .set_id(*entry->whole_id);
  }
  return described;
}

const Catalog::Entry* Catalog::Find(const std::string& name) const {
  const auto found = whole_by_name_.find(name);
  return found != whole_by_name_.end() ? found->second : nullptr;
}

}  // namespace gradserve
