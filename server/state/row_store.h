// Records by key, packed with no gaps, which may expire. Not thread-safe.
//
// Which records expire depends only on their ages and keys, never on where they lie, so a store
// that is read back from a checkpoint drops the same ones.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "server/state/key_index.h"
#include "server/state/row_snapshot.h"

namespace gradserve {

// Zero means no limit.
struct Expiry {
  uint32_t idle_steps = 0;
  uint32_t max_rows = 0;

  bool any() const { return idle_steps != 0 || max_rows != 0; }
};

class RowStore {
 public:
  // Ages are kept modulo 2^32, so with any expiry a record this old is dropped too.
  static constexpr uint32_t kOldest = INT32_MAX;

  // A record has `width` floats after its header.
  RowStore(size_t width, Expiry expiry, MemoryBudget& memory);
  RowStore(const RowStore&) = delete;
  ~RowStore() { memory_.AddState(-static_cast<ptrdiff_t>(counted_bytes_)); }

  size_t size() const { return size_; }
  size_t bytes() const { return records_.bytes() + links_.bytes() + index_.bytes(); }
  size_t record_floats() const { return records_.width(); }
  const KeyIndex& index() const { return index_; }
  RowHeader& header(uint32_t row) const { return *reinterpret_cast<RowHeader*>(records_[row]); }
  float* values(uint32_t row) const { return records_[row] + kRowHeaderFloats; }

  // The memory that a step takes: for the records that it adds, and for snapshots' old copies.
  size_t GrowthFor(size_t added) const;
  size_t CopiesFor(size_t touched, size_t added) const;

  // A step is Begin, any of the next three, and End. With expiry, touch by rising key.
  void Begin(size_t added, Reservation& reservation);
  // Returns a touched record, with no steps and arbitrary values.
  uint32_t Add(uint64_t key, Reservation& reservation);
  // Call before writing to a record.
  void Touch(uint32_t row, Reservation& reservation) {
    if (!snapshots_.empty()) SaveOld(row, reservation);
    header(row).age = clock_;
    if (!expiry_.any()) return;
    Unlink(row);
    LinkNewest(row);
  }
  // The last record takes its number.
  void Remove(uint32_t row, Reservation& reservation);
  void End(Reservation& reservation);

  // To fill an empty store: Begin, Load for each batch of records, and FinishLoading. The first
  // `given` floats of each record are in `records`, and the rest in `defaults`. False if a key
  // repeats.
  bool Load(std::span<const float> records, size_t given, std::span<const float> defaults,
            Reservation& reservation);
  void FinishLoading();

  std::shared_ptr<RowSnapshot> Snapshot() const;

 private:
  struct [[gnu::may_alias]] Link {
    uint32_t older;
    uint32_t newer;
  };

  Link& link(uint32_t row) const { return *reinterpret_cast<Link*>(links_[row]); }
  uint32_t& NewerThan(uint32_t row) { return row == kNoRow ? oldest_ : link(row).newer; }
  uint32_t& OlderThan(uint32_t row) { return row == kNoRow ? newest_ : link(row).older; }
  void Unlink(uint32_t row);
  void LinkNewest(uint32_t row);
  bool IsDue(uint32_t row, uint32_t clock, size_t size) const;
  void SaveOld(uint32_t row, Reservation& reservation);
  void CountBytes();

  const Expiry expiry_;
  MemoryBudget& memory_;
  RecordArray records_;
  KeyIndex index_{records_};
  RecordArray links_{sizeof(Link) / sizeof(float)};  // Only with expiry: a list, by age and key.
  uint32_t oldest_ = kNoRow;
  uint32_t newest_ = kNoRow;
  uint32_t size_ = 0;
  uint32_t clock_ = 0;
  size_t counted_bytes_ = 0;
  mutable std::vector<std::weak_ptr<RowSnapshot>> snapshots_;
};

}  // namespace gradserve
