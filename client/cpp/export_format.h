// What an exported file holds, and under which names. docs/durability.md describes it.
#pragma once

#include <string>
#include <vector>

#include "client/cpp/safetensors.h"
#include "gradserve/v1/session.pb.h"

namespace gradserve {

// In the metadata: the PullResponse that the file was written from, as JSON.
inline constexpr const char* kSessionKey = "gradserve";

// A parameter is written under each of its names, so that a model with tied weights finds them all.
std::vector<std::string> StoredNames(const v1::Tensor& tensor);

// The records of a table's rows, or of its candidates, with a tensor for each of their fields.
struct RecordColumns {
  struct Column {
    StoredTensor tensor;
    size_t offset;  // In a record, as `bytes` is.
    size_t bytes;
  };

  size_t count = 0;
  size_t record_bytes = 0;
  std::vector<Column> columns;
};

// Rows, and then candidates. Without `state`, only the rows' keys and values have a column.
std::array<RecordColumns, 2> ColumnsOf(const v1::Table& table, bool state);

}  // namespace gradserve
