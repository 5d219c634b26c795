// Finds the row of a key. Not thread-safe.
//
// It holds only row numbers and a byte of each hash, since the rows have the keys: 6 to 13 bytes a
// row. The top bits of a hash choose a 4 KiB segment, and a segment that fills is split on its own
// (extendible hashing), so growth never stalls a step. A library's table would rehash all at once.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "proto/wire/rows.h"
#include "server/state/record_array.h"

namespace gradserve {

inline constexpr uint32_t kNoRow = UINT32_MAX;

class KeyIndex {
 public:
  // Each of `records` starts with a RowHeader.
  explicit KeyIndex(const RecordArray& records);

  uint32_t Find(uint64_t key) const;
  // Find in two halves, so that the caller can prefetch the records between them. A guess reads no
  // record. It is nearly always right, and always if it is kNoRow.
  std::vector<uint32_t> Guess(std::span<const uint64_t> keys) const;
  uint32_t Confirm(uint64_t key, uint32_t guess) const {
    return guess == kNoRow || KeyOf(guess) == key ? guess : Find(key);
  }
  void Prefetch(uint64_t key) const { __builtin_prefetch(&BucketOf(Hash(key))); }

  // These take the key from the row's record. It must be new to Insert, and known to the others.
  void Insert(uint32_t row, Reservation& reservation);
  void Erase(uint32_t row);
  void Renumber(uint32_t row, uint32_t to) { *Locate(row, /*erase=*/false) = to; }

  size_t GrowthFor(size_t rows) const { return segments_.GrowthFor(SegmentsFor(rows)); }
  void Reserve(size_t rows, Reservation& reservation);
  size_t bytes() const { return segments_.bytes(); }

 private:
  static constexpr size_t kBucketRows = 12;
  static constexpr size_t kBuckets = 64;  // In a segment.
  static constexpr size_t kSplitAt = kBuckets * kBucketRows * 7 / 8;

  // One cache line.
  struct [[gnu::may_alias]] Bucket {
    std::array<uint8_t, kBucketRows> tags;  // Zero where there is no row.
    uint32_t passed;                        // How many keys found it full, and lie further on.
    std::array<uint32_t, kBucketRows> rows;

    // A bit for each place that has `tag`.
    uint32_t Matches(uint8_t tag) const;
  };
  struct Segment {
    uint16_t size = 0;
    uint16_t depth = 0;  // How many top bits its hashes share.
  };

  // A split leaves each half with about half of kSplitAt.
  static size_t SegmentsFor(size_t rows) { return rows == 0 ? 0 : rows / (kSplitAt / 2 - 16) + 1; }
  static uint8_t TagOf(uint64_t hash) { return std::max<uint8_t>(hash >> 8, 1); }

  uint64_t Hash(uint64_t key) const { return MixBits(key ^ salt_); }
  uint64_t KeyOf(uint32_t row) const { return reinterpret_cast<RowHeader*>(records_[row])->key; }
  size_t EntryOf(uint64_t hash) const { return hash >> 32 >> (32 - depth_); }
  Bucket& BucketOf(uint64_t hash, size_t probe = 0) const {
    return reinterpret_cast<Bucket*>(
        segments_[directory_[EntryOf(hash)]])[(hash + probe) % kBuckets];
  }

  // The first row that has the tag of `hash`, and that `accept` takes.
  uint32_t Search(uint64_t hash, const auto& accept) const;
  uint32_t* Locate(uint32_t row, bool erase);
  void Place(uint32_t row, uint64_t hash);
  uint32_t AddSegment(uint16_t depth, Reservation& reservation);
  void Split(uint64_t hash, Reservation& reservation);

  const RecordArray& records_;
  const uint64_t salt_;  // So that no choice of keys fills one segment.
  RecordArray segments_{kBuckets * sizeof(Bucket) / sizeof(float)};
  std::vector<Segment> counts_;
  std::vector<uint32_t> directory_;
  int depth_ = 0;
};

}  // namespace gradserve
