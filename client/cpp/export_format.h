// What an exported file holds, and under which names. docs/durability.md describes it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/cpp/safetensors.h"
#include "gradserve/v1/calls.pb.h"

namespace gradserve {

// In the metadata: the PullResponse that the file was written from, as JSON.
inline constexpr const char* kSessionKey = "gradserve";

// What the file was written from. None if another program wrote it.
absl::StatusOr<std::optional<v1::PullResponse>> DescriptionOf(const SafetensorsFile& file);

inline std::string KeysName(const std::string& table) { return table + "/keys"; }
inline std::string ValuesName(const std::string& table) { return table + "/values"; }

// A parameter is written under each of its names, so that a model with tied weights finds them all.
std::vector<std::string> StoredNames(const v1::Tensor& tensor);

// The records of a table's rows, or of its candidates, with a tensor for each of their fields.
struct RecordColumns {
  struct Column {
    StoredTensor tensor;
    size_t offset;  // In a record, as `bytes` is.
    size_t bytes;
  };

  // Calls `visit(at, column_at, size)` for each stretch of `column` among `size` bytes of the
  // records from `offset` on. `at` counts from `offset`, and `column_at` from the start of the
  // column.
  void ForEachField(const Column& column, size_t offset, size_t size, const auto& visit) const {
    for (size_t record = offset / record_bytes; record * record_bytes < offset + size; ++record) {
      const size_t field = record * record_bytes + column.offset;
      const size_t start = std::max(field, offset);
      const size_t end = std::min(field + column.bytes, offset + size);
      if (start < end) visit(start - offset, record * column.bytes + (start - field), end - start);
    }
  }
  size_t bytes() const { return count * record_bytes; }

  size_t count = 0;
  size_t record_bytes = 0;
  std::vector<Column> columns;
};

// Rows, and then candidates. Without `state`, only the rows' keys and values have a column.
std::array<RecordColumns, 2> ColumnsOf(const v1::Table& table, bool state);

}  // namespace gradserve
