// An optimizer's options by name, for code that must work for every rule.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "gradserve/v1/session.pb.h"

namespace gradserve {

// "adam", or empty if no rule is set.
std::string RuleName(const v1::Optimizer& optimizer);

// The message of the rule that is set, or null.
const google::protobuf::Message* RuleOptions(const v1::Optimizer& optimizer);
google::protobuf::Message* MutableRuleOptions(v1::Optimizer& optimizer);

// An optimizer of the named rule with no option set. Letter case does not matter.
absl::StatusOr<v1::Optimizer> OptimizerNamed(const std::string& rule);

// Sets "maximize" or an option of the rule. A bool takes 0 or 1. NOT_FOUND if there is no such
// option.
absl::Status SetOption(v1::Optimizer& optimizer, const std::string& name, double value);

// The options that are set, as name and text, in the order of the .proto file.
std::vector<std::pair<std::string, std::string>> ListOptions(const v1::Optimizer& optimizer);

// Every group by name, with the default optimizer as "".
std::map<std::string, v1::Optimizer> GroupsOf(const v1::Settings& settings);
v1::Optimizer& MutableGroup(v1::Settings& settings, const std::string& name);

// "Async()", as Python spells it.
std::string ModeText(const v1::Mode& mode);

}  // namespace gradserve
