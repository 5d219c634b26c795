// A session's options by name, for code that must work for every rule and mode.
#pragma once

#include <map>
#include <optional>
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

// None for a rule that has no learning rate.
std::optional<double> RateOf(const v1::Optimizer& optimizer);

// Sets clip_norm, or an option of the schedule or of the mode that `settings` has. NOT_FOUND if
// there is no such option.
absl::Status SetControl(v1::Settings& settings, const std::string& name, double value);

// Fills in the defaults of a message whose fields have `bounds`, or says which is out of range.
absl::Status FillAndCheck(google::protobuf::Message& options);

// The options that are set, as name and text, in the order of the .proto file.
using OptionTexts = std::vector<std::pair<std::string, std::string>>;
OptionTexts ListOptions(const v1::Optimizer& optimizer);
// Those of the mode and the schedule, clip_norm and the durability.
OptionTexts ListControls(const v1::Settings& settings);

// Every group by name, with the default optimizer as "".
std::map<std::string, v1::Optimizer> GroupsOf(const v1::Settings& settings);
v1::Optimizer& MutableGroup(v1::Settings& settings, const std::string& name);

// "sync", or "async" if no kind is set.
std::string ModeName(const v1::Mode& mode);
absl::StatusOr<v1::Mode> ModeNamed(const std::string& name);
google::protobuf::Message& MutableModeOptions(v1::Mode& mode);

// "log"
std::string DurabilityName(v1::Durability durability);
absl::StatusOr<v1::Durability> DurabilityNamed(const std::string& name);

// Whether workers wait for each other.
inline bool IsPaced(const v1::Mode& mode) { return mode.has_sync() || mode.has_stale(); }

}  // namespace gradserve
