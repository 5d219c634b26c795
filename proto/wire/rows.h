// What both ends know of rows and tables.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "gradserve/v1/table.pb.h"

namespace gradserve {

// Starts each record of a table, in memory, on disk and on the wire. It lies among floats.
struct [[gnu::packed, gnu::aligned(4), gnu::may_alias]] RowHeader {
  uint64_t key;
  uint32_t steps;
  // The steps since its last update. In the server's memory, the table's clock at that update.
  uint32_t age;
};
inline constexpr size_t kRowHeaderFloats = sizeof(RowHeader) / sizeof(float);

// The floats in a row's record, after its header.
inline size_t RecordWidth(size_t dim, const v1::TableRecords& records) {
  for (const auto& accumulator : records.accumulators()) dim += accumulator.width();
  return dim;
}

inline size_t RecordFloats(size_t dim, const v1::TableRecords& records) {
  return records.rows() * (kRowHeaderFloats + RecordWidth(dim, records)) +
         records.candidates() * kRowHeaderFloats;
}

inline std::span<const uint64_t> KeysOf(const v1::Rows& rows) {
  return {rows.keys().data(), static_cast<size_t>(rows.keys_size())};
}

// SplitMix64's finalizer. Initial values depend on it, so it must never change.
constexpr uint64_t MixBits(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Numbers the different keys in the order in which they first appear, and returns each one's
// number.
std::vector<uint32_t> NumberKeys(std::span<const uint64_t> keys);

}  // namespace gradserve
