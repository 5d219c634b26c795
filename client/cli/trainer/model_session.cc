#include "client/cli/trainer/model_session.h"

#include <algorithm>
#include <iostream>

#include "client/cli/trainer/recipe.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve::trainer {
namespace {

constexpr size_t kFloatsAtOnce = 1 << 18;

client::OpenOptions OpenOptionsFor(const ModelSpec& spec, const v1::Optimizer& rule,
                                   const Options& options) {
  client::OpenOptions open{.scheduled = Recipe::Scheduled()};
  *open.settings.mutable_optimizer() = Recipe(rule, options, spec, 1).optimizer();
  (*open.settings.mutable_groups())[kScalesTable].mutable_assign();
  open.settings.set_note(spec.Note());
  open.tables.resize(2);
  open.tables[0].set_name(kWeightsTable);
  open.tables[0].set_dim(spec.outputs());
  open.tables[1].set_name(kScalesTable);
  open.tables[1].set_dim(1);
  open.tables[1].set_group(kScalesTable);
  return open;
}

absl::Status CreateOrJoin(const client::Client& client, const std::string& name,
                          const v1::Optimizer& rule, const Dataset& data, const Options& options,
                          ModelSession& model) {
  if (absl::IsNotFound(client.Describe(name).status())) {
    GS_ASSIGN_OR_RETURN(model.spec, data.Propose(options));
    GS_RETURN_IF_ERROR(data.CheckFits(model.spec));
    client::OpenOptions open = OpenOptionsFor(model.spec, rule, options);
    open.if_exists = v1::IF_EXISTS_ERROR;
    auto created = client.Open(name, open);
    if (!absl::IsAlreadyExists(created.status())) {
      GS_ASSIGN_OR_RETURN(model.session, std::move(created));
      return absl::OkStatus();
    }
  }
  GS_ASSIGN_OR_RETURN(const v1::SessionInfo info, client.Describe(name));
  absl::StatusOr<ModelSpec> spec = ModelSpec::FromNote(info.settings().note());
  GS_RETURN_IF_ERROR(InSession(spec.status(), name));
  model.spec = *std::move(spec);
  if (options.task && (*options.task == Task::kRegression) != model.spec.regression()) {
    return absl::InvalidArgumentError("session " + Quote(name) + " has a " +
                                      model.spec.task_name() + " model; choose another --session");
  }
  GS_RETURN_IF_ERROR(data.CheckFits(model.spec));
  GS_ASSIGN_OR_RETURN(model.session, client.Open(name, OpenOptionsFor(model.spec, rule, options)));
  std::cerr << "joined session " << Quote(name) << " at step " << info.step() << "\n";
  return absl::OkStatus();
}

// A feature that no trainer has brought gets the scale 0.
absl::StatusOr<std::vector<float>> AgreeOnScales(client::Session& session,
                                                 const Vocabulary& vocabulary) {
  std::vector<float> scales(vocabulary.size());
  for (size_t start = 0; start < scales.size(); start += kFloatsAtOnce) {
    const size_t count = std::min(kFloatsAtOnce, scales.size() - start);
    std::vector<uint64_t> keys;
    std::vector<uint64_t> trained;
    std::vector<float> proposed;
    for (size_t feature = start; feature < start + count; ++feature) {
      keys.push_back(vocabulary.key(feature));
      if (!vocabulary.trained(feature)) continue;
      trained.push_back(keys.back());
      proposed.push_back(vocabulary.ProposedScale(feature));
    }
    GS_RETURN_IF_ERROR(
        session.Apply({.load_rows = {{kScalesTable, trained, proposed}}, .only_new_rows = true})
            .status());
    GS_RETURN_IF_ERROR(
        session.LookupInto(std::array{Lookup{kScalesTable, keys, {&scales[start], count}}}));
  }
  return scales;
}

}  // namespace

absl::StatusOr<ModelSession> ModelSession::Open(const client::Client& client,
                                                const std::string& name, const v1::Optimizer& rule,
                                                Dataset& data, const Options& options) {
  ModelSession model;
  GS_RETURN_IF_ERROR(CreateOrJoin(client, name, rule, data, options, model));
  std::vector<float> scales;
  if (model.spec.form.format == Format::kLibsvm) {
    GS_ASSIGN_OR_RETURN(scales, AgreeOnScales(*model.session, data.vocabulary));
  }
  model.scaling = data.vocabulary.Scale(model.spec, scales);
  return model;
}

absl::StatusOr<size_t> ModelSession::CountNonzeroWeights(const Vocabulary& vocabulary) const {
  size_t count = 0;
  for (size_t feature = 0; feature < vocabulary.size();) {
    std::vector<uint64_t> keys;
    for (; feature < vocabulary.size() && keys.size() * spec.outputs() < kFloatsAtOnce; ++feature) {
      if (vocabulary.trained(feature)) keys.push_back(vocabulary.key(feature));
    }
    std::vector<float> weights(keys.size() * spec.outputs());
    GS_RETURN_IF_ERROR(session->LookupInto(std::array{Lookup{kWeightsTable, keys, weights}}));
    count += weights.size() - std::ranges::count(weights, 0.0F);
  }
  return count;
}

}  // namespace gradserve::trainer
