#include "server/state/row_store.h"

#include <algorithm>
#include <tuple>

namespace gradserve {

RowStore::RowStore(size_t width, Expiry expiry, MemoryBudget& memory)
    : expiry_(expiry), memory_(memory), records_(kRowHeaderFloats + width) {}

size_t RowStore::GrowthFor(size_t added) const {
  const size_t count = size_ + added;
  return records_.GrowthFor(count) + index_.GrowthFor(count) +
         (expiry_.any() ? links_.GrowthFor(count) : 0);
}

size_t RowStore::CopiesFor(size_t touched, size_t added) const {
  size_t bytes_a_record = 0;
  for (const auto& weak : snapshots_) {
    if (const auto snapshot = weak.lock()) bytes_a_record += snapshot->record_bytes();
  }
  if (bytes_a_record == 0) return 0;
  size_t due = 0;
  for (uint32_t row = oldest_; row != kNoRow && IsDue(row, clock_ + 1, size_ + added - due);
       ++due) {
    row = link(row).newer;
  }
  // Removing a record overwrites it, and frees the place of the last.
  return std::min<size_t>(2 * (touched + due), size_) * bytes_a_record;
}

bool RowStore::IsDue(uint32_t row, uint32_t clock, size_t size) const {
  return (expiry_.max_rows != 0 && size > expiry_.max_rows) ||
         clock - header(row).age >= (expiry_.idle_steps != 0 ? expiry_.idle_steps : kOldest);
}

void RowStore::Begin(size_t added, Reservation& reservation) {
  ++clock_;
  std::erase_if(snapshots_, [](const auto& snapshot) { return snapshot.expired(); });
  records_.Reserve(size_ + added, reservation);
  index_.Reserve(size_ + added, reservation);
  if (expiry_.any()) links_.Reserve(size_ + added, reservation);
  CountBytes();
}

uint32_t RowStore::Add(uint64_t key, Reservation& reservation) {
  const uint32_t row = size_++;
  header(row) = {key, 0, clock_};
  index_.Insert(row, reservation);
  if (expiry_.any()) LinkNewest(row);
  return row;
}

void RowStore::Remove(uint32_t row, Reservation& reservation) {
  const uint32_t last = --size_;
  SaveOld(row, reservation);
  SaveOld(last, reservation);
  index_.Erase(row);
  if (expiry_.any()) Unlink(row);
  if (row == last) return;
  index_.Renumber(last, row);
  std::copy_n(records_[last], records_.width(), records_[row]);
  if (!expiry_.any()) return;
  const Link moved = link(row) = link(last);
  NewerThan(moved.older) = OlderThan(moved.newer) = row;
}

void RowStore::End(Reservation& reservation) {
  while (oldest_ != kNoRow && IsDue(oldest_, clock_, size_)) Remove(oldest_, reservation);
  records_.Shrink(size_);
  links_.Shrink(size_);
  CountBytes();
}

void RowStore::Unlink(uint32_t row) {
  const Link gone = link(row);
  NewerThan(gone.older) = gone.newer;
  OlderThan(gone.newer) = gone.older;
}

void RowStore::LinkNewest(uint32_t row) {
  link(row) = {newest_, kNoRow};
  NewerThan(newest_) = row;
  newest_ = row;
}

bool RowStore::Load(std::span<const float> records, size_t given, std::span<const float> defaults,
                    Reservation& reservation) {
  const auto key_at = [&](size_t start) {
    return reinterpret_cast<const RowHeader&>(records[start]).key;
  };
  for (size_t start = 0; start < records.size(); start += given) {
    if (start + 16 * given < records.size()) index_.Prefetch(key_at(start + 16 * given));
    if (index_.Find(key_at(start)) != kNoRow) return false;
    const uint32_t row = size_++;
    std::ranges::copy(defaults, std::copy_n(&records[start], given, records_[row]));
    header(row).age = clock_ - std::min(uint32_t{header(row).age}, kOldest);
    index_.Insert(row, reservation);
  }
  return true;
}

void RowStore::FinishLoading() {
  CountBytes();
  if (!expiry_.any()) return;
  std::vector<std::tuple<uint64_t, uint32_t, uint32_t>> order;
  order.reserve(size_);
  for (uint32_t row = 0; row < size_; ++row) {
    order.emplace_back(uint64_t{header(row).key}, kOldest - (clock_ - header(row).age), row);
  }
  std::ranges::sort(order, {}, [](const auto& entry) {
    return std::pair(std::get<1>(entry), std::get<0>(entry));
  });
  for (const auto& entry : order) LinkNewest(std::get<2>(entry));
}

std::shared_ptr<RowSnapshot> RowStore::Snapshot() const {
  std::erase_if(snapshots_, [](const auto& snapshot) { return snapshot.expired(); });
  auto snapshot = std::make_shared<RowSnapshot>(records_, size_, clock_);
  snapshots_.push_back(snapshot);
  return snapshot;
}

void RowStore::SaveOld(uint32_t row, Reservation& reservation) {
  for (const auto& weak : snapshots_) {
    if (const auto snapshot = weak.lock()) snapshot->Save(row, reservation);
  }
}

void RowStore::CountBytes() {
  const size_t before = std::exchange(counted_bytes_, bytes());
  if (before != counted_bytes_) memory_.AddState(static_cast<ptrdiff_t>(counted_bytes_ - before));
}

}  // namespace gradserve
