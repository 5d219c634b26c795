// What a linear model is, apart from its weights. It is kept as JSON in its session's note, so that
// trainers that join, and `predict`, treat their files as the first trainer did.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/trainer/reader.h"

namespace gradserve::trainer {

// The session's tables. The second has a factor for each LIBSVM feature that is not centred.
inline constexpr const char* kWeightsTable = "weights";
inline constexpr const char* kScalesTable = "scales";

// A feature that the model sees as (value - mean) * scale, also where the value is zero.
struct CentredFeature {
  uint64_t key;
  double mean;
  double scale;
};

struct ModelSpec {
  static absl::StatusOr<ModelSpec> FromNote(const std::string& note);
  std::string Note() const;

  bool regression() const { return classes.empty(); }
  // With two classes, the one output is the log-odds of the second.
  size_t outputs() const { return classes.size() > 2 ? classes.size() : 1; }
  const char* task_name() const {
    return regression() ? "regression" : outputs() == 1 ? "binary" : "multi-class";
  }

  FileForm form;
  std::vector<std::string> classes;
  // Regression predicts label_mean + output * label_scale.
  double label_mean = 0;
  double label_scale = 1;
  // A pushed gradient is the sum over a batch, divided by this.
  size_t batch = 1;
  // The first is the bias.
  std::vector<CentredFeature> centred = {{kBiasKey, -1, 1}};
};

}  // namespace gradserve::trainer
