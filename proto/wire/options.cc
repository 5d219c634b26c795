#include "proto/wire/options.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/wire/status.h"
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

double Get(const Message& options, const FieldDescriptor* field) {
  const auto* reflection = options.GetReflection();
  if (field->type() == FieldDescriptor::TYPE_BOOL)
    return reflection->GetBool(options, field) ? 1 : 0;
  return field->type() == FieldDescriptor::TYPE_UINT32 ? reflection->GetUInt32(options, field)
                                                       : reflection->GetDouble(options, field);
}

absl::Status Set(Message& options, const FieldDescriptor* field, double value) {
  const auto* reflection = options.GetReflection();
  const bool is_bool = field->type() == FieldDescriptor::TYPE_BOOL;
  if (field->type() == FieldDescriptor::TYPE_DOUBLE) {
    reflection->SetDouble(&options, field, value);
  } else if (!(value >= 0 && value <= (is_bool ? 1 : UINT32_MAX)) || value != std::floor(value)) {
    return absl::InvalidArgumentError(
        absl::StrCat(field->name(), " is ", NumberText(value), "; expected ",
                     is_bool ? "true or false" : "a whole number from 0 up"));
  } else if (is_bool) {
    reflection->SetBool(&options, field, value == 1);
  } else {
    reflection->SetUInt32(&options, field, static_cast<uint32_t>(value));
  }
  return absl::OkStatus();
}

void List(const Message& options, OptionTexts& listed) {
  std::vector<const FieldDescriptor*> fields;
  options.GetReflection()->ListFields(options, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->type() == FieldDescriptor::TYPE_MESSAGE) continue;
    const double value = Get(options, field);
    const char* truth = value != 0 ? "true" : "false";
    listed.emplace_back(field->name(),
                        field->type() == FieldDescriptor::TYPE_BOOL ? truth : NumberText(value));
  }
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
  return Set(*options, field, value);
}

std::optional<double> RateOf(const v1::Optimizer& optimizer) {
  const google::protobuf::Message* options = RuleOptions(optimizer);
  const auto* field =
      options != nullptr ? options->GetDescriptor()->FindFieldByName("lr") : nullptr;
  if (field == nullptr) return std::nullopt;
  return options->GetReflection()->GetDouble(*options, field);
}

absl::Status SetControl(v1::Settings& settings, const std::string& name, double value) {
  if (name == "clip_norm") {
    settings.set_clip_norm(value);
    return absl::OkStatus();
  }
  if (const auto* field = v1::Schedule::descriptor()->FindFieldByName(name)) {
    return Set(*settings.mutable_schedule(), field, value);
  }
  Message& mode = MutableModeOptions(*settings.mutable_mode());
  if (const auto* field = mode.GetDescriptor()->FindFieldByName(name))
    return Set(mode, field, value);
  for (int i = 0; i < v1::Mode::descriptor()->field_count(); ++i) {
    if (v1::Mode::descriptor()->field(i)->message_type()->FindFieldByName(name) == nullptr)
      continue;
    return absl::InvalidArgumentError(
        absl::StrCat(name, " is not an option of ", ModeName(settings.mode()),
                     " mode; to create or import with it, give its --mode"));
  }
  return absl::NotFoundError("no option " + Quote(name) +
                             "; a rule's options need an optimizer to be named");
}

absl::Status FillAndCheck(Message& options) {
  for (int i = 0; i < options.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = options.GetDescriptor()->field(i);
    const v1::Bounds& bounds = field->options().GetExtension(v1::bounds);
    const bool given = options.GetReflection()->HasField(options, field);
    if (!given) {
      if (bounds.may_be_unset()) continue;
      GS_RETURN_IF_ERROR(Set(options, field, bounds.fallback()));
    }
    if (field->type() == FieldDescriptor::TYPE_BOOL) continue;
    const double value = Get(options, field);
    if (value >= bounds.min() &&
        (bounds.below_max() ? value < bounds.max() : value <= bounds.max()))
      continue;
    return absl::InvalidArgumentError(absl::StrCat(
        field->name(), " is ", given ? NumberText(value) : "not given", "; expected a number in [",
        NumberText(bounds.min()), ", ", NumberText(bounds.max()), bounds.below_max() ? ")" : "]"));
  }
  return absl::OkStatus();
}

OptionTexts ListOptions(const v1::Optimizer& optimizer) {
  OptionTexts listed;
  if (const Message* options = RuleOptions(optimizer)) List(*options, listed);
  List(optimizer, listed);
  return listed;
}

OptionTexts ListControls(const v1::Settings& settings) {
  OptionTexts listed;
  if (v1::Mode mode = settings.mode(); settings.has_mode()) {
    listed.emplace_back("mode", ModeName(mode));
    List(MutableModeOptions(mode), listed);
  }
  if (settings.durability() != v1::DURABILITY_UNSPECIFIED) {
    listed.emplace_back("durability", DurabilityName(settings.durability()));
  }
  if (settings.has_clip_norm()) listed.emplace_back("clip_norm", NumberText(settings.clip_norm()));
  List(settings.schedule(), listed);
  return listed;
}

std::map<std::string, v1::Optimizer> GroupsOf(const v1::Settings& settings) {
  std::map<std::string, v1::Optimizer> groups(settings.groups().begin(), settings.groups().end());
  if (settings.has_optimizer()) groups[""] = settings.optimizer();
  return groups;
}

std::string ModeName(const v1::Mode& mode) {
  const auto* kind = v1::Mode::descriptor()->FindFieldByNumber(mode.kind_case());
  return kind == nullptr || mode.has_asynchronous() ? "async" : std::string(kind->name());
}

absl::StatusOr<v1::Mode> ModeNamed(const std::string& name) {
  v1::Mode mode;
  for (int i = 0; i < v1::Mode::descriptor()->field_count(); ++i) {
    v1::Mode::GetReflection()->MutableMessage(&mode, v1::Mode::descriptor()->field(i));
    if (ModeName(mode) == absl::AsciiStrToLower(name)) return mode;
  }
  return absl::InvalidArgumentError("no mode " + Quote(name) +
                                    "; expected async, sync, stale or solo");
}

Message& MutableModeOptions(v1::Mode& mode) {
  const auto* kind = v1::Mode::descriptor()->FindFieldByNumber(mode.kind_case());
  return kind != nullptr ? *v1::Mode::GetReflection()->MutableMessage(&mode, kind)
                         : *mode.mutable_asynchronous();
}

std::string DurabilityName(v1::Durability durability) {
  const std::string name(v1::Durability_Name(durability));
  return absl::AsciiStrToLower(name.substr(name.find('_') + 1));
}

absl::StatusOr<v1::Durability> DurabilityNamed(const std::string& name) {
  v1::Durability durability{};
  if (v1::Durability_Parse("DURABILITY_" + absl::AsciiStrToUpper(name), &durability))
    return durability;
  return absl::InvalidArgumentError("the durability is " + Quote(name) +
                                    "; expected log, fsync or checkpoint");
}

v1::Optimizer& MutableGroup(v1::Settings& settings, const std::string& name) {
  return name.empty() ? *settings.mutable_optimizer() : (*settings.mutable_groups())[name];
}

}  // namespace gradserve
