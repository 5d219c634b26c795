// The records of a RowStore as they were at one moment, read once and in order while it goes on
// changing. One batch touches nearly every block, so the store saves single records here before it
// overwrites them. One thread may read while another saves.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "server/state/mutex.h"
#include "server/state/record_array.h"

namespace gradserve {

class RowSnapshot {
 public:
  // `clock` is the store's, from which the records' ages are worked out.
  RowSnapshot(RecordArray records, size_t count, uint32_t clock);

  // Call before a record is overwritten. Takes up to `record_bytes()` from `reservation`.
  void Save(uint32_t row, Reservation& reservation);
  size_t record_bytes() const { return (records_.width() + 1) * sizeof(float); }

  // The next few records, valid until the next call. Empty after the last.
  std::span<const float> Next();

 private:
  struct Chunk {
    std::vector<bool> saved;
    std::vector<uint32_t> places;
    std::vector<float> records;
    Reservation memory;
  };

  const RecordArray records_;
  const size_t count_;
  const uint32_t clock_;
  const size_t per_chunk_;
  std::vector<float> buffer_;
  Mutex mutex_;
  std::vector<Chunk> chunks_ ABSL_GUARDED_BY(mutex_);
  size_t next_ ABSL_GUARDED_BY(mutex_) = 0;
};

using RowSnapshots = std::vector<std::shared_ptr<RowSnapshot>>;

}  // namespace gradserve
