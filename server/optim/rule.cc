#include "server/optim/rule.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/wire/options.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"
#include "server/optim/flush_denormals.h"

namespace gradserve {
namespace {

using google::protobuf::FieldDescriptor;

auto& Registered() {
  static std::vector<std::pair<RuleRegistration::DescriptorOf, RuleRegistration::Factory>> rules;
  return rules;
}

absl::Status FillAndCheck(google::protobuf::Message& options, const FieldDescriptor* field) {
  const auto* reflection = options.GetReflection();
  const v1::Bounds& bounds = field->options().GetExtension(v1::bounds);
  const bool given = reflection->HasField(options, field);
  if (field->type() == FieldDescriptor::TYPE_BOOL) {
    if (!given) reflection->SetBool(&options, field, bounds.fallback() != 0);
    return absl::OkStatus();
  }
  if (!given) reflection->SetDouble(&options, field, bounds.fallback());
  const double value = reflection->GetDouble(options, field);
  if (value >= bounds.min() &&
      (bounds.below_max() ? value < bounds.max() : value <= bounds.max())) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      field->name(), " is ", NumberText(value), "; expected a number in [",
      NumberText(bounds.min()), ", ", NumberText(bounds.max()), bounds.below_max() ? ")" : "]"));
}

}  // namespace

RuleRegistration::RuleRegistration(DescriptorOf descriptor, Factory factory) {
  Registered().emplace_back(descriptor, factory);
}

absl::StatusOr<std::shared_ptr<const Rule>> Rule::Make(v1::Optimizer& optimizer) {
  google::protobuf::Message* options = MutableRuleOptions(optimizer);
  for (const auto& [descriptor, factory] : Registered()) {
    if (options == nullptr || descriptor() != options->GetDescriptor()) continue;
    for (int i = 0; i < descriptor()->field_count(); ++i) {
      GS_RETURN_IF_ERROR(FillAndCheck(*options, descriptor()->field(i)));
    }
    optimizer.set_maximize(optimizer.maximize());  // Makes the default explicit.
    std::shared_ptr<Rule> rule = factory(*options);
    rule->maximize_ = optimizer.maximize();
    GS_RETURN_IF_ERROR(rule->Check());
    return rule;
  }
  return absl::InvalidArgumentError("names no rule; expected one such as sgd or adam");
}

bool Rule::Update(Operands operands) const {
  if (maximize_) operands.gradient_scale = -operands.gradient_scale;
  const FlushDenormals flush;
  return Run(operands);
}

}  // namespace gradserve
