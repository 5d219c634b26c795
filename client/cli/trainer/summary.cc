#include "client/cli/trainer/summary.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/report.h"

namespace gradserve::trainer {
namespace {

bool HasTest(const Fitted& fitted) { return fitted.test.rows > fitted.test.unknown; }

nlohmann::ordered_json JsonOf(const Fitted& fitted) {
  nlohmann::ordered_json json = {{"optimizer", fitted.optimizer}, {"lr", fitted.rate},
                                 {"batch", fitted.batch},         {"passes", fitted.passes},
                                 {"steps", fitted.steps},         {"seconds", fitted.seconds},
                                 {"diverged", fitted.diverged}};
  if (fitted.diverged) return json;
  json["train_loss"] = fitted.train.mean_loss();
  if (fitted.nonzero_weights) json["nonzero_weights"] = *fitted.nonzero_weights;
  if (!HasTest(fitted)) return json;
  json["test_loss"] = fitted.test.mean_loss();
  if (fitted.spec.regression()) {
    json["test_rmse"] = std::sqrt(fitted.test.mean_loss());
  } else {
    json["test_accuracy"] = fitted.test.accuracy();
  }
  return json;
}

size_t TrainedFeatures(const Vocabulary& vocabulary) {
  size_t count = 0;
  for (size_t feature = 0; feature < vocabulary.size(); ++feature)
    count += vocabulary.trained(feature) ? 1 : 0;
  return count;
}

}  // namespace

double Rank(const Fitted& fitted) {
  if (fitted.diverged) return INFINITY;
  return (HasTest(fitted) ? fitted.test : fitted.train).mean_loss();
}

std::string ReportJson(const Dataset& data, const std::vector<Fitted>& results,
                       const Fitted& best) {
  nlohmann::ordered_json json = {{"task", best.spec.task_name()},
                                 {"classes", best.spec.classes.size()},
                                 {"features", TrainedFeatures(data.vocabulary)},
                                 {"train_rows", data.train.rows()},
                                 {"test_rows", data.test.rows()}};
  json.update(JsonOf(best));
  for (const Fitted& fitted : results) json["results"].push_back(JsonOf(fitted));
  return json.dump(2) + "\n";
}

std::string ReportText(const Dataset& data, const std::vector<Fitted>& results,
                       const Fitted& best) {
  const bool regression = best.spec.regression();
  std::vector<cli::Row> rows = {{"OPTIMIZER", "LR", "STEPS", "SECONDS", "TRAIN LOSS", "TEST LOSS",
                                 regression ? "TEST RMSE" : "TEST ACCURACY"}};
  if (best.nonzero_weights) rows[0].emplace_back("NONZERO WEIGHTS");
  const auto number = [](double value) { return absl::StrFormat("%.4g", value); };
  for (const Fitted& fitted : results) {
    cli::Row& row = rows.emplace_back(
        cli::Row{fitted.optimizer, number(fitted.rate), absl::StrCat(fitted.steps),
                 absl::StrFormat("%.2f", fitted.seconds),
                 fitted.diverged ? "diverged" : number(fitted.train.mean_loss()), "-", "-"});
    if (fitted.nonzero_weights) row.push_back(absl::StrCat(*fitted.nonzero_weights));
    if (!HasTest(fitted)) continue;
    row[5] = number(fitted.test.mean_loss());
    row[6] = regression ? number(std::sqrt(fitted.test.mean_loss()))
                        : absl::StrFormat("%.2f%%", 100 * fitted.test.accuracy());
  }
  return absl::StrCat(
      regression ? "regression" : absl::StrCat(best.spec.classes.size(), " classes"), ", ",
      TrainedFeatures(data.vocabulary), " features, ", data.train.rows(), " rows to train on and ",
      data.test.rows(), " to test on\n", cli::Table(rows));
}

}  // namespace gradserve::trainer
