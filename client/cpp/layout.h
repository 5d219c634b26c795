// What a client knows of its session's tensors. With it a step names tensors by id alone.
// Not thread-safe.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "client/cpp/request.h"
#include "client/cpp/tensor.h"
#include "gradserve/v1/session.pb.h"

namespace gradserve {

class Layout {
 public:
  struct Entry {
    std::string name;
    Shape shape;
    std::string group;
    size_t count;
    // Whether it takes gradients, and not values to assign. None until the session is described.
    std::optional<bool> trained;
  };
  struct TableEntry {
    int64_t dim;
    bool trained;
  };

  // Takes in the tensors that come next by id. A session only ever appends.
  absl::Status Learn(const google::protobuf::RepeatedPtrField<v1::Tensor>& tensors);
  absl::Status Learn(const v1::SessionInfo& info);

  // That of one row of a table or a tensor.
  std::optional<Shape> RowShape(const std::string& name) const;

  // Callers mostly keep the session's order, so the id `likely` is tried first.
  std::optional<uint32_t> Find(const std::string& name, uint32_t likely) const;

  const TableEntry* FindTable(const std::string& name) const;
  // Of a table or a tensor. None if it is unknown, or has not been described.
  std::optional<bool> IsTrained(const std::string& name) const;

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
  absl::flat_hash_map<std::string, uint32_t> ids_;
  absl::flat_hash_map<std::string, TableEntry> tables_;
};

}  // namespace gradserve
