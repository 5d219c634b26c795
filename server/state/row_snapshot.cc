#include "server/state/row_snapshot.h"

#include <algorithm>

#include "proto/wire/rows.h"

namespace gradserve {

RowSnapshot::RowSnapshot(RecordArray records, size_t count, uint32_t clock)
    : records_(std::move(records)),
      count_(count),
      clock_(clock),
      per_chunk_(kBlockFloats / 4 / records_.width()),
      chunks_((count + per_chunk_ - 1) / per_chunk_) {}

void RowSnapshot::Save(uint32_t row, Reservation& reservation) {
  const Lock lock(mutex_);
  if (row >= count_ || row / per_chunk_ < next_) return;
  Chunk& chunk = chunks_[row / per_chunk_];
  const size_t place = row % per_chunk_;
  chunk.saved.resize(per_chunk_);
  if (chunk.saved[place]) return;
  chunk.saved[place] = true;
  chunk.places.push_back(place);
  chunk.records.insert(chunk.records.end(), records_[row], records_[row] + records_.width());
  chunk.memory.Merge(reservation.Split(record_bytes()));
}

std::span<const float> RowSnapshot::Next() {
  const size_t width = records_.width();
  Chunk chunk;
  {
    const Lock lock(mutex_);
    if (next_ == chunks_.size()) return {};
    const size_t first = next_ * per_chunk_;
    chunk = std::move(chunks_[next_++]);
    const size_t count = std::min(per_chunk_, count_ - first);
    buffer_.resize(count * width);
    for (size_t place = 0; place < count; ++place) {
      // A record that was saved may be being written.
      if (!chunk.saved.empty() && chunk.saved[place]) continue;
      std::copy_n(records_[first + place], width, &buffer_[place * width]);
    }
  }
  for (size_t i = 0; i < chunk.places.size(); ++i) {
    std::copy_n(&chunk.records[i * width], width, &buffer_[chunk.places[i] * width]);
  }
  for (size_t start = 0; start < buffer_.size(); start += width) {
    auto& header = reinterpret_cast<RowHeader&>(buffer_[start]);
    header.age = clock_ - header.age;
  }
  return buffer_;
}

}  // namespace gradserve
