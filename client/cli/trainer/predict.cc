#include <cmath>
#include <cstring>
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "client/cli/trainer/batch.h"
#include "client/cli/trainer/commands.h"
#include "client/cli/trainer/objective.h"
#include "client/cpp/export_format.h"
#include "client/cpp/safetensors.h"
#include "proto/wire/status.h"

namespace gradserve::trainer {
namespace {

// A table in an exported file.
struct SavedTable {
  static absl::StatusOr<SavedTable> Find(const SafetensorsFile& file, const std::string& name,
                                         size_t dim) {
    const auto keys = std::ranges::find(file.tensors(), KeysName(name), &StoredTensor::name);
    const auto values = std::ranges::find(file.tensors(), ValuesName(name), &StoredTensor::name);
    if (keys == file.tensors().end() || values == file.tensors().end() || keys->type != "I64" ||
        values->type != "F32" || 2 * values->bytes != keys->bytes * dim) {
      return absl::InvalidArgumentError("its table " + name + " is missing or misshapen");
    }
    return SavedTable{keys->bytes / sizeof(uint64_t), dim, file.Bytes(*keys), file.Bytes(*values)};
  }

  uint64_t Key(size_t row) const {
    uint64_t key = 0;
    std::memcpy(&key, keys + row * sizeof key, sizeof key);
    return key;
  }
  void Copy(size_t row, float* to) const {
    std::memcpy(to, values + row * dim * sizeof(float), dim * sizeof(float));
  }

  size_t size;
  size_t dim;
  const std::byte* keys;
  const std::byte* values;
};

struct SavedModel {
  static absl::StatusOr<SavedModel> From(const SafetensorsFile& file) {
    GS_ASSIGN_OR_RETURN(const std::optional<v1::PullResponse> session, DescriptionOf(file));
    SavedModel model;
    GS_ASSIGN_OR_RETURN(model.spec, ModelSpec::FromNote(session ? session->settings().note() : ""));
    GS_ASSIGN_OR_RETURN(model.weights, SavedTable::Find(file, kWeightsTable, model.spec.outputs()));
    GS_ASSIGN_OR_RETURN(const SavedTable saved_scales, SavedTable::Find(file, kScalesTable, 1));
    for (const CentredFeature& centred : model.spec.centred)
      model.vocabulary.Add(centred.key, centred.mean);
    for (size_t row = 0; row < model.weights.size; ++row) {
      const uint32_t feature = model.vocabulary.Add(model.weights.Key(row), 0);
      model.rows.resize(model.vocabulary.size(), kNoRow);
      model.rows[feature] = row;
    }
    std::vector<float> scales;
    for (size_t row = 0; row < saved_scales.size; ++row) {
      const uint32_t feature = model.vocabulary.Add(saved_scales.Key(row), 0);
      scales.resize(model.vocabulary.size());
      saved_scales.Copy(row, &scales[feature]);
    }
    model.rows.resize(model.vocabulary.size(), kNoRow);
    model.scaling = model.vocabulary.Scale(model.spec, scales);
    return model;
  }

  void FillWeights(Batch& batch) const {
    std::ranges::fill(batch.weights(), 0);
    for (size_t column = 0; column < batch.features().size(); ++column) {
      const size_t row = rows[batch.features()[column]];
      if (row != kNoRow) weights.Copy(row, &batch.weights()[column * weights.dim]);
    }
  }

  static constexpr size_t kNoRow = SIZE_MAX;

  ModelSpec spec;
  SavedTable weights{};
  Vocabulary vocabulary;
  std::vector<size_t> rows;  // Of `weights`, by feature.
  Scaling scaling;
};

// Prints a prediction for each row, and scores those that have a label.
class Predictor {
 public:
  Predictor(SavedModel& model, const Options& options) : model_(model), options_(options) {}

  absl::Status Take(const Examples& examples) {
    const size_t at_once = std::max<size_t>(4096 / model_.spec.outputs(), 16);
    for (size_t first = 0; first < examples.rows.size(); first += at_once) {
      Print(examples, first, std::min(first + at_once, examples.rows.size()));
    }
    return std::cout.flush() ? absl::OkStatus() : FileError("write", "the predictions");
  }

  const Objective& objective() const { return objective_; }

  void Summarize() const {
    if (labelled_ == 0) return;
    const double mean = score_ / static_cast<double>(labelled_);
    std::cerr << (model_.spec.regression() ? absl::StrFormat("RMSE %.4g", std::sqrt(mean))
                                           : absl::StrFormat("accuracy %.2f%%", 100 * mean))
              << " on " << labelled_ << " labelled rows\n";
  }

 private:
  void Print(const Examples& parsed, size_t first, size_t last) {
    ExampleBlock block;
    for (size_t i = first; i < last; ++i) {
      const size_t start = i == 0 ? 0 : parsed.rows[i - 1].end;
      Example::Append(block, {}, {parsed.features.data() + start, parsed.rows[i].end - start},
                      model_.vocabulary, Vocabulary::Use::kKnownOnly);
    }
    std::vector<Example> examples;
    Example::List(block, examples);
    batch_.Load(examples);
    model_.FillWeights(batch_);
    const Matrix scores = batch_.Scores();
    for (size_t i = first; i < last; ++i) {
      const Prediction prediction = objective_.Predict(scores, i - first);
      std::cout << (options_.json ? Json(prediction, parsed.rows[i].line) : Text(prediction))
                << '\n';
      Score(prediction, parsed.rows[i].label);
    }
  }

  std::string Text(const Prediction& prediction) const {
    if (model_.spec.regression()) return absl::StrFormat("%.9g", prediction.value);
    const std::string& label = model_.spec.classes[prediction.index];
    return options_.probability ? absl::StrFormat("%s\t%.6f", label, prediction.value) : label;
  }

  std::string Json(const Prediction& prediction, size_t line) const {
    nlohmann::ordered_json json = {{"line", line}};
    if (!model_.spec.regression()) json["label"] = model_.spec.classes[prediction.index];
    json[model_.spec.regression() ? "value" : "probability"] = prediction.value;
    return json.dump();
  }

  void Score(const Prediction& prediction, const std::string& label) {
    const std::optional<double> number = AsNumber(label);
    if (model_.spec.regression() ? !number : label.empty()) return;
    ++labelled_;
    if (model_.spec.regression()) {
      score_ += std::pow(prediction.value - *number, 2);
    } else if (objective_.ClassOf(label) == prediction.index) {
      ++score_;
    }
  }

  SavedModel& model_;
  const Options& options_;
  const Objective objective_{model_.spec};
  Batch batch_{model_.scaling, model_.spec.outputs()};
  size_t labelled_ = 0;
  double score_ = 0;  // Squared errors, or rows that were right.
};

}  // namespace

absl::Status Predict(const Options& options) {
  GS_ASSIGN_OR_RETURN(const SafetensorsFile file, SafetensorsFile::Open(options.model));
  absl::StatusOr<SavedModel> model = SavedModel::From(file);
  GS_RETURN_IF_ERROR(Annotate(model.status(), options.model));
  Predictor predictor(*model, options);
  ReadOptions read = options.read;
  read.format = model->spec.form.format;
  read.columns.usual = model->spec.form.columns;
  read.columns.knows_label = std::bind_front(&Objective::Knows, &predictor.objective());
  read.columns.needs_label = false;
  GS_RETURN_IF_ERROR(
      ReadExamples(options.file, read, std::bind_front(&Predictor::Take, &predictor)).status());
  predictor.Summarize();
  return absl::OkStatus();
}

}  // namespace gradserve::trainer
