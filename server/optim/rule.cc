#include "server/optim/rule.h"

#include <utility>
#include <vector>

#include "proto/wire/flush_denormals.h"
#include "proto/wire/options.h"
#include "proto/wire/status.h"

namespace gradserve {
namespace {

auto& Registered() {
  static std::vector<std::pair<RuleRegistration::DescriptorOf, RuleRegistration::Factory>> rules;
  return rules;
}

}  // namespace

RuleRegistration::RuleRegistration(DescriptorOf descriptor, Factory factory) {
  Registered().emplace_back(descriptor, factory);
}

absl::StatusOr<std::shared_ptr<const Rule>> Rule::Make(v1::Optimizer& optimizer) {
  google::protobuf::Message* options = MutableRuleOptions(optimizer);
  for (const auto& [descriptor, factory] : Registered()) {
    if (options == nullptr || descriptor() != options->GetDescriptor()) continue;
    GS_RETURN_IF_ERROR(FillAndCheck(*options));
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
