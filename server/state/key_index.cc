#include "server/state/key_index.h"

#include <algorithm>
#include <bit>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "proto/wire/random_id.h"

namespace gradserve {

[[gnu::always_inline]] inline uint32_t KeyIndex::Bucket::Matches(uint8_t tag) const {
#ifdef __SSE2__
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(this));
  return _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(static_cast<char>(tag)))) &
         ((1 << kBucketRows) - 1);
#else
  uint32_t matches = 0;
  for (size_t place = 0; place < kBucketRows; ++place)
    matches |= (tags[place] == tag ? 1U : 0U) << place;
  return matches;
#endif
}

KeyIndex::KeyIndex(const RecordArray& records) : records_(records), salt_(RandomId()) {}

void KeyIndex::Reserve(size_t rows, Reservation& reservation) {
  segments_.Reserve(SegmentsFor(rows), reservation);
  if (directory_.empty() && rows > 0) directory_ = {AddSegment(0, reservation)};
}

[[gnu::always_inline]] inline uint32_t KeyIndex::Search(uint64_t hash, const auto& accept) const {
  for (size_t probe = 0; probe < kBuckets; ++probe) {
    const Bucket& bucket = BucketOf(hash, probe);
    for (uint32_t matches = bucket.Matches(TagOf(hash)); matches != 0; matches &= matches - 1) {
      const uint32_t row = bucket.rows[std::countr_zero(matches)];
      if (accept(row)) return row;
    }
    if (bucket.passed == 0) break;
  }
  return kNoRow;
}

uint32_t KeyIndex::Find(uint64_t key) const {
  if (directory_.empty()) return kNoRow;
  return Search(Hash(key), [&](uint32_t row) { return KeyOf(row) == key; });
}

std::vector<uint32_t> KeyIndex::Guess(std::span<const uint64_t> keys) const {
  std::vector<uint32_t> rows(keys.size(), kNoRow);
  if (directory_.empty()) return rows;
  constexpr size_t kAhead = 16;
  std::array<uint64_t, kAhead> hashes;
  for (size_t i = 0; i < keys.size() + kAhead; ++i) {
    uint64_t& hash = hashes[i % kAhead];
    if (i >= kAhead) rows[i - kAhead] = Search(hash, [](uint32_t /*row*/) { return true; });
    if (i >= keys.size()) continue;
    hash = Hash(keys[i]);
    __builtin_prefetch(&BucketOf(hash));
    __builtin_prefetch(&BucketOf(hash) + 1);
  }
  return rows;
}

void KeyIndex::Insert(uint32_t row, Reservation& reservation) {
  const uint64_t hash = Hash(KeyOf(row));
  while (counts_[directory_[EntryOf(hash)]].size == kSplitAt) Split(hash, reservation);
  Place(row, hash);
}

void KeyIndex::Place(uint32_t row, uint64_t hash) {
  ++counts_[directory_[EntryOf(hash)]].size;
  for (size_t probe = 0;; ++probe) {
    Bucket& bucket = BucketOf(hash, probe);
    if (const uint32_t free = bucket.Matches(0); free != 0) {
      bucket.tags[std::countr_zero(free)] = TagOf(hash);
      bucket.rows[std::countr_zero(free)] = row;
      return;
    }
    ++bucket.passed;
  }
}

void KeyIndex::Erase(uint32_t row) {
  Locate(row, /*erase=*/true);
  --counts_[directory_[EntryOf(Hash(KeyOf(row)))]].size;
}

uint32_t* KeyIndex::Locate(uint32_t row, bool erase) {
  const uint64_t hash = Hash(KeyOf(row));
  for (size_t probe = 0;; ++probe) {
    Bucket& bucket = BucketOf(hash, probe);
    for (uint32_t matches = bucket.Matches(TagOf(hash)); matches != 0; matches &= matches - 1) {
      const int place = std::countr_zero(matches);
      if (bucket.rows[place] != row) continue;
      if (erase) bucket.tags[place] = 0;
      return &bucket.rows[place];
    }
    if (erase) --bucket.passed;
  }
}

uint32_t KeyIndex::AddSegment(uint16_t depth, Reservation& reservation) {
  const auto segment = static_cast<uint32_t>(counts_.size());
  segments_.Reserve(segment + 1, reservation);  // Only very unlucky hashes get past Reserve's room.
  std::fill_n(segments_[segment], segments_.width(), 0);
  counts_.push_back({0, depth});
  return segment;
}

void KeyIndex::Split(uint64_t hash, Reservation& reservation) {
  const uint32_t segment = directory_[EntryOf(hash)];
  std::array<uint32_t, kSplitAt> rows;
  size_t count = 0;
  for (size_t probe = 0; probe < kBuckets; ++probe) {
    const Bucket bucket = std::exchange(BucketOf(hash, probe), {});
    for (size_t place = 0; place < kBucketRows; ++place) {
      if (bucket.tags[place] != 0) __builtin_prefetch(records_[rows[count++] = bucket.rows[place]]);
    }
  }
  counts_[segment].size = 0;
  const uint16_t depth = ++counts_[segment].depth;
  if (depth > depth_) {
    directory_.resize(size_t{1} << ++depth_);
    for (size_t entry = directory_.size(); entry-- > 0;) directory_[entry] = directory_[entry / 2];
  }
  const size_t half = size_t{1} << (depth_ - depth);
  const size_t first = EntryOf(hash) / (2 * half) * (2 * half);
  std::fill_n(&directory_[first + half], half, AddSegment(depth, reservation));
  for (const uint32_t row : rows) Place(row, Hash(KeyOf(row)));
}

}  // namespace gradserve
