// Which shard holds which rows and keys. Stored sessions depend on it, so it must never change.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>

#include "gradserve/v1/session.pb.h"
#include "proto/wire/rows.h"

namespace gradserve {

inline constexpr uint32_t kMaxShards = 1024;

inline uint32_t ShardCount(const v1::Shard& shard) { return std::max(shard.count(), 1U); }

inline uint32_t ShardOfKey(uint64_t key, uint32_t shards) { return MixBits(key) % shards; }

struct RowRange {
  uint64_t first = 0;
  uint64_t count = 0;
};

// Cuts a tensor into equal runs of rows, one for each shard unless they would be tiny. It depends
// on no other tensor, so workers that add tensors at once agree, and any subset is spread evenly.
class Split {
 public:
  // `shape` has passed ElementCount. A scalar is one row.
  Split(const std::string& name, std::span<const int64_t> shape, uint32_t shards);

  uint64_t rows() const { return rows_; }
  size_t width() const { return width_; }
  RowRange RowsOf(uint32_t shard) const;
  // `row` is below rows().
  uint32_t ShardOf(uint64_t row) const;

 private:
  uint64_t rows_;
  size_t width_;
  uint32_t shards_;
  uint32_t parts_;
  uint32_t first_shard_;
};

// "shard 0 of 3", counted from 0 as a StatefulSet's pods are.
std::string ShardText(const v1::Shard& shard);

}  // namespace gradserve
