#include "server/session/groups.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "proto/wire/options.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"
#include "server/session/limits.h"

namespace gradserve {
namespace {

std::string Label(const std::string& group) {
  return group.empty() ? "the optimizer" : "group " + Quote(group);
}

}  // namespace

absl::StatusOr<Groups> Groups::With(const v1::Settings& patch, bool may_add) const {
  Groups next = *this;
  if (patch.has_optimizer()) GS_RETURN_IF_ERROR(next.Change("", patch.optimizer(), may_add));
  for (const auto& [name, optimizer] : patch.groups()) {
    GS_RETURN_IF_ERROR(CheckName("group", name));
    GS_RETURN_IF_ERROR(next.Change(name, optimizer, may_add));
  }
  return next;
}

absl::Status Groups::Change(const std::string& name, const v1::Optimizer& patch, bool may_add) {
  const absl::StatusOr<uint32_t> index = Find(name);
  if (!index.ok() && !may_add) return index.status();
  if (!index.ok() && groups_.size() == kMaxGroups) {
    return absl::ResourceExhaustedError(absl::StrCat("expected at most ", kMaxGroups, " groups"));
  }
  auto group = index.ok() ? std::make_shared<Group>(*groups_[*index]) : std::make_shared<Group>();
  if (index.ok() && patch.rule_case() != v1::Optimizer::RULE_NOT_SET &&
      patch.rule_case() != group->optimizer.rule_case()) {
    return absl::FailedPreconditionError(absl::StrCat(
        Label(name), " is ", RuleName(group->optimizer), " and cannot become ", RuleName(patch)));
  }
  group->optimizer.MergeFrom(patch);
  auto rule = Rule::Make(group->optimizer);
  if (!rule.ok()) return Annotate(rule.status(), Label(name));

  if (index.ok()) {
    groups_[*index] = std::move(group);
    rules_[*index] = *std::move(rule);
  } else {
    group->name = name;
    group->first = std::make_shared<v1::Optimizer>(group->optimizer);
    indexes_.emplace(name, groups_.size());
    groups_.push_back(std::move(group));
    rules_.push_back(*std::move(rule));
  }
  return absl::OkStatus();
}

absl::StatusOr<uint32_t> Groups::Find(const std::string& name) const {
  if (const auto found = indexes_.find(name); found != indexes_.end()) return found->second;
  return absl::InvalidArgumentError(name.empty() ? "the settings have no default optimizer"
                                                 : "the settings have no group " + Quote(name));
}

void Groups::Describe(v1::Settings& settings, bool first) const {
  for (const auto& group : groups_)
    MutableGroup(settings, group->name) = first ? *group->first : group->optimizer;
}

void Groups::Compare(const Groups& other,
                     const google::protobuf::RepeatedPtrField<std::string>& scheduled,
                     std::vector<std::string>& differences) const {
  for (const auto& theirs : other.groups_) {
    const std::string label = Label(theirs->name);
    const absl::StatusOr<uint32_t> index = Find(theirs->name);
    if (!index.ok()) {
      differences.push_back(label + " is not in the session");
      continue;
    }
    const Group& ours = *groups_[*index];
    if (theirs->optimizer.rule_case() != ours.optimizer.rule_case()) {
      differences.push_back(absl::StrCat(label, " is ", RuleName(theirs->optimizer),
                                         ", but the session has ", RuleName(ours.optimizer)));
      continue;
    }
    const auto given = ListOptions(theirs->optimizer);
    const auto present = ListOptions(ours.optimizer);
    const auto first = ListOptions(*ours.first);
    for (size_t i = 0; i < given.size(); ++i) {
      if (given[i] == present[i] || given[i] == first[i] ||
          absl::c_linear_search(scheduled, given[i].first))
        continue;
      differences.push_back(absl::StrCat(given[i].first, " of ", label, " is ", given[i].second,
                                         ", but the session has ", present[i].second));
    }
  }
}

}  // namespace gradserve
