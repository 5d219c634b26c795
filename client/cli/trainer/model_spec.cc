#include "client/cli/trainer/model_spec.h"

#include <nlohmann/json.hpp>

namespace gradserve::trainer {
namespace {

constexpr const char* kVersionKey = "linear_model";
constexpr int kVersion = 1;

}  // namespace

absl::StatusOr<ModelSpec> ModelSpec::FromNote(const std::string& note) {
  try {
    const auto json = nlohmann::json::parse(note);
    if (json.at(kVersionKey) != kVersion)
      return absl::InvalidArgumentError("its model needs a newer gradserve");
    ModelSpec spec{.centred = {}};
    spec.form.format = json.at("format") == "text" ? Format::kText : Format::kLibsvm;
    json.at("label_column").get_to(spec.form.columns.label);
    json.at("text_columns").get_to(spec.form.columns.text);
    json.at("classes").get_to(spec.classes);
    json.at("label_mean").get_to(spec.label_mean);
    json.at("label_scale").get_to(spec.label_scale);
    json.at("batch").get_to(spec.batch);
    for (const auto& each : json.at("centred"))
      spec.centred.push_back({each.at(0), each.at(1), each.at(2)});
    if (spec.batch > 0 && spec.classes.size() != 1 && !spec.centred.empty()) return spec;
  } catch (const nlohmann::json::exception&) {  // Reported below.
  }
  return absl::InvalidArgumentError("it is not a model that gradserve train made");
}

std::string ModelSpec::Note() const {
  nlohmann::json json = {{kVersionKey, kVersion},
                         {"format", form.format == Format::kText ? "text" : "libsvm"},
                         {"label_column", form.columns.label},
                         {"text_columns", form.columns.text},
                         {"classes", classes},
                         {"label_mean", label_mean},
                         {"label_scale", label_scale},
                         {"batch", batch}};
  for (const auto& [key, mean, scale] : centred) json["centred"].push_back({key, mean, scale});
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace gradserve::trainer
