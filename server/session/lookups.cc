#include "server/session/lookups.h"

#include <algorithm>

#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {

absl::StatusOr<Lookups> Lookups::Make(const v1::Selection& request, const Model& model) {
  Lookups lookups;
  lookups.bfloat16_ = request.bfloat16() && !request.accumulators();
  for (const auto& [name, table] : model.tables().all()) {
    if (request.all_tables() || std::ranges::count(request.tables(), name) != 0) {
      lookups.tables_.push_back(name);
    }
  }
  for (const std::string& name : request.tables()) {
    if (model.tables().Find(name) == nullptr) {
      return absl::InvalidArgumentError("no table " + Quote(name));
    }
  }
  if (request.lookups().empty()) return lookups;

  double floats = 0;  // Cannot overflow.
  for (const v1::Rows& rows : request.lookups()) {
    GS_ASSIGN_OR_RETURN(const RowOwner owner, FindOwner(rows, model.state(), model.tables()));
    if (owner.table == nullptr) lookups.tensors_.push_back(owner.tensor);
    lookups.lookups_.push_back(
        {rows.name(), {rows.keys().begin(), rows.keys().end()}, owner.width});
    floats += static_cast<double>(owner.width) * rows.keys_size();
  }
  std::ranges::sort(lookups.tensors_);
  lookups.floats_ = static_cast<size_t>(std::min(floats, 0x1p53));
  GS_ASSIGN_OR_RETURN(lookups.memory_, model.memory().Reserve(lookups.bytes()));
  return lookups;
}

void Lookups::Take(const Model& model, v1::Snapshot& snapshot, Reply& reply) {
  Payload values = Payload::Scratch(floats_, std::move(memory_));
  size_t position = 0;
  std::vector<Segment> parts;
  for (const auto& [name, keys, width] : lookups_) {
    v1::Rows& rows = *snapshot.add_rows();
    rows.set_name(name);
    rows.set_width(width);
    rows.mutable_found()->assign(keys.size(), 1);
    const Table* table = model.tables().Find(name);
    values.Share({position, keys.size() * width},
                 bfloat16_ && model.RuleNamed(name).takes_gradients(), reply.data);
    if (table != nullptr) {
      table->Lookup(keys, values, position, rows.mutable_found()->data());
      position += keys.size() * width;
      continue;
    }
    const DenseTensor& tensor = model.state().tensors()[*model.state().Find(name)];
    for (const uint64_t key : keys) {
      parts.clear();
      model.state().Share(kParameterColumn, tensor.Row(key), parts);
      for (const Segment& part : parts) {
        values.CopyFrom(part.values.data(), {position, part.values.size()});
        position += part.values.size();
      }
    }
  }

  for (const std::string& name : tables_) {
    const Table& table = *model.tables().Find(name);
    table.Describe(*snapshot.add_tables());
    table.Snapshot(reply.tables);
  }
}

}  // namespace gradserve
