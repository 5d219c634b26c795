// What a client knows of its session's tensors. With it a step names tensors by id alone.
// Not thread-safe.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/request.h"
#include "client/cpp/tensor.h"
#include "gradserve/v1/session.pb.h"
#include "proto/wire/text.h"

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

// Appends a description of each input to `tensors`, and its values to `data`.
absl::Status Encode(const std::string& session, std::span<const Input> inputs,
                    google::protobuf::RepeatedPtrField<v1::Tensor>& tensors,
                    std::vector<Values>& data);

// The same for rows, whose values the caller deals with.
template <typename Float>
absl::Status Encode(const RowsView<Float>& view, v1::Rows& rows) {
  const size_t count = view.keys.size();
  if (count == 0 ? !view.values.empty() : view.values.size() % count != 0) {
    return absl::InvalidArgumentError(absl::StrCat(Quote(view.name), " has ", view.values.size(),
                                                   " values for ", count, " keys"));
  }
  if (!view.found.empty() && view.found.size() != count) {
    return absl::InvalidArgumentError(Quote(view.name) + " needs a found flag for each key");
  }
  rows.set_name(view.name);
  rows.mutable_keys()->Add(view.keys.data(), view.keys.data() + count);
  if (count != 0) rows.set_width(view.values.size() / count);
  return absl::OkStatus();
}

}  // namespace gradserve
