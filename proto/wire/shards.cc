#include "proto/wire/shards.h"

#include "absl/strings/str_cat.h"
#include "proto/wire/checksum.h"
#include "proto/wire/shape.h"

namespace gradserve {

Split::Split(const std::string& name, std::span<const int64_t> shape, uint32_t shards)
    : rows_(shape.empty() ? 1 : shape[0]), width_(FloatsInRow(shape)), shards_(shards) {
  constexpr size_t kFewestFloats = 256;
  parts_ =
      std::max<uint64_t>(std::min<uint64_t>({rows_ * width_ / kFewestFloats, rows_, shards}), 1);
  first_shard_ = Checksum(std::as_bytes(std::span(name))) % shards;
}

RowRange Split::RowsOf(uint32_t shard) const {
  const uint64_t part = (shard + shards_ - first_shard_) % shards_;
  if (part >= parts_) return {};
  const uint64_t first = part * rows_ / parts_;
  return {first, (part + 1) * rows_ / parts_ - first};
}

uint32_t Split::ShardOf(uint64_t row) const {
  return (first_shard_ + ((row + 1) * parts_ - 1) / rows_) % shards_;
}

std::string ShardText(const v1::Shard& shard) {
  return absl::StrCat("shard ", shard.index(), " of ", shard.count());
}

}  // namespace gradserve
