// A session's groups of tensors, each with its rule. A value that is cheap to copy.
// The group named "" is `Settings.optimizer`. Not thread-safe.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "gradserve/v1/session.pb.h"
#include "server/state/dense_state.h"

namespace gradserve {

class Groups {
 public:
  // These groups after the changes in `patch`. Indexes stay as they are.
  absl::StatusOr<Groups> With(const v1::Settings& patch, bool may_add) const;

  absl::StatusOr<uint32_t> Find(const std::string& name) const;
  const std::string& name(uint32_t index) const { return groups_[index]->name; }
  const Rules& rules() const { return rules_; }
  // Adds the optimizers, as they are or as they started, to `settings`.
  void Describe(v1::Settings& settings, bool first = false) const;

  // Appends a phrase for each way in which `other` disagrees with these. An option agrees with its
  // present value and with its first, so a script can rejoin after its rate was changed.
  void Compare(const Groups& other,
               const google::protobuf::RepeatedPtrField<std::string>& scheduled,
               std::vector<std::string>& differences) const;

 private:
  struct Group {
    std::string name;
    v1::Optimizer optimizer;
    std::shared_ptr<const v1::Optimizer> first;
  };

  absl::Status Change(const std::string& name, const v1::Optimizer& patch, bool may_add);

  std::vector<std::shared_ptr<const Group>> groups_;
  Rules rules_;
  absl::flat_hash_map<std::string, uint32_t> indexes_;
};

}  // namespace gradserve
