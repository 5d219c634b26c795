#include "proto/wire/options.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/wire/text.h"

namespace gradserve {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

const FieldDescriptor* RuleField(const v1::Optimizer& optimizer) {
  return v1::Optimizer::descriptor()->FindFieldByNumber(optimizer.rule_case());
}

// Serves both a message's and a oneof's descriptor.
std::string FieldNames(const auto& descriptor) {
  std::vector<std::string> names;
  names.reserve(descriptor.field_count());
  for (int i = 0; i < descriptor.field_count(); ++i)
    names.emplace_back(descriptor.field(i)->name());
  return absl::StrJoin(names, ", ");
}

}  // namespace

std::string RuleName(const v1::Optimizer& optimizer) {
  const FieldDescriptor* field = RuleField(optimizer);
  return field != nullptr ? std::string(field->name()) : "";
}

const Message* RuleOptions(const v1::Optimizer& optimizer) {
  const FieldDescriptor* field = RuleField(optimizer);
  return field != nullptr ? &v1::Optimizer::GetReflection()->GetMessage(optimizer, field) : nullptr;
}

Message* MutableRuleOptions(v1::Optimizer& optimizer) {
  const FieldDescriptor* field = RuleField(optimizer);
  return field != nullptr ? v1::Optimizer::GetReflection()->MutableMessage(&optimizer, field)
                          : nullptr;
}

absl::StatusOr<v1::Optimizer> OptimizerNamed(const std::string& rule) {
  const auto* rules = v1::Optimizer::descriptor()->FindOneofByName("rule");
  const auto* field = v1::Optimizer::descriptor()->FindFieldByName(absl::AsciiStrToLower(rule));
  if (field == nullptr || field->containing_oneof() != rules) {
    return absl::InvalidArgumentError(
        absl::StrCat("no optimizer ", Quote(rule), "; expected one of ", FieldNames(*rules)));
  }
  v1::Optimizer optimizer;
  v1::Optimizer::GetReflection()->MutableMessage(&optimizer, field);
  return optimizer;
}

absl::Status SetOption(v1::Optimizer& optimizer, const std::string& name, double value) {
  Message* options = name == "maximize" ? &optimizer : MutableRuleOptions(optimizer);
  if (options == nullptr) return absl::InvalidArgumentError("the optimizer names no rule");
  const FieldDescriptor* field = options->GetDescriptor()->FindFieldByName(name);
  if (field == nullptr) {
    return absl::NotFoundError(absl::StrCat(RuleName(optimizer), " has no option ", Quote(name),
                                            "; it has ", FieldNames(*options->GetDescriptor()),
                                            ", maximize"));
  }
  if (field->type() != FieldDescriptor::TYPE_BOOL) {
    options->GetReflection()->SetDouble(options, field, value);
  } else if (value == 0 || value == 1) {
    options->GetReflection()->SetBool(options, field, value == 1);
  } else {
    return absl::InvalidArgumentError(
        absl::StrCat(name, " is ", NumberText(value), "; expected true or false"));
  }
  return absl::OkStatus();
}

std::vector<std::pair<std::string, std::string>> ListOptions(const v1::Optimizer& optimizer) {
  std::vector<std::pair<std::string, std::string>> listed;
  const auto bool_text = [](bool value) { return std::string(value ? "true" : "false"); };
  if (const Message* options = RuleOptions(optimizer)) {
    const auto* reflection = options->GetReflection();
    std::vector<const FieldDescriptor*> fields;
    reflection->ListFields(*options, &fields);
    for (const FieldDescriptor* field : fields) {
      listed.emplace_back(field->name(), field->type() == FieldDescriptor::TYPE_BOOL
                                             ? bool_text(reflection->GetBool(*options, field))
                                             : NumberText(reflection->GetDouble(*options, field)));
    }
  }
  if (optimizer.has_maximize()) listed.emplace_back("maximize", bool_text(optimizer.maximize()));
  return listed;
}

std::map<std::string, v1::Optimizer> GroupsOf(const v1::Settings& settings) {
  std::map<std::string, v1::Optimizer> groups(settings.groups().begin(), settings.groups().end());
  if (settings.has_optimizer()) groups[""] = settings.optimizer();
  return groups;
}

std::string ModeText(const v1::Mode& mode) { return mode.has_solo() ? "Solo()" : "Async()"; }

v1::Optimizer& MutableGroup(v1::Settings& settings, const std::string& name) {
  return name.empty() ? *settings.mutable_optimizer() : (*settings.mutable_groups())[name];
}

}  // namespace gradserve
