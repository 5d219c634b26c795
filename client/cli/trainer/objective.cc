#include "client/cli/trainer/objective.h"

#include <cmath>

namespace gradserve::trainer {
namespace {

double Sigmoid(double score) { return 1 / (1 + std::exp(-score)); }

}  // namespace

void Tally::Add(const Tally& other) {
  rows += other.rows;
  correct += other.correct;
  unknown += other.unknown;
  loss += other.loss;
}

Objective::Objective(const ModelSpec& spec) : spec_(spec) {
  for (size_t i = 0; i < spec.classes.size(); ++i)
    classes_.emplace(CanonicalLabel(spec.classes[i]), i);
}

uint32_t Objective::ClassOf(const std::string& label) const {
  const auto found = classes_.find(CanonicalLabel(label));
  return found != classes_.end() ? found->second : kNoClass;
}

std::vector<uint32_t> Objective::ClassesOf(const Labels& labels) const {
  std::vector<uint32_t> classes(labels.seen().size());
  for (size_t id = 0; id < classes.size(); ++id) classes[id] = ClassOf(labels.seen()[id].text);
  return classes;
}

bool Objective::Knows(const std::string& label) const {
  if (!spec_.regression()) return ClassOf(label) != kNoClass;
  return AsNumber(label.substr(0, label.find(','))).has_value();
}

Prediction Objective::Predict(const Matrix& scores, size_t row) const {
  const double first = scores(row, 0);
  if (spec_.regression()) return {0, spec_.label_mean + first * spec_.label_scale};
  if (spec_.outputs() == 1) return {first > 0 ? 1U : 0U, Sigmoid(std::abs(first))};
  size_t best = 0;
  const float top = scores.row(row).maxCoeff(&best);
  return {best, 1 / (scores.row(row).array() - top).exp().sum()};
}

Tally Objective::Compare(std::span<const Example> examples, std::span<const uint32_t> classes,
                         Matrix& scores) const {
  Tally tally{examples.size()};
  for (size_t row = 0; row < examples.size(); ++row) {
    const Label label = examples[row].label();
    const Prediction predicted = Predict(scores, row);
    auto outputs = scores.row(row).array();
    if (spec_.regression()) {
      const double error = predicted.value - label.value;
      tally.loss += error * error;
      outputs[0] = static_cast<float>(error / spec_.label_scale);
      continue;
    }
    const uint32_t truth = label.id < classes.size() ? classes[label.id] : kNoClass;
    tally.correct += predicted.index == truth ? 1 : 0;
    if (truth == kNoClass) {
      ++tally.unknown;
    } else if (spec_.outputs() == 1) {
      tally.loss +=
          (predicted.index == truth ? 0 : std::abs(outputs[0])) - std::log(predicted.value);
      outputs[0] = static_cast<float>(
          (predicted.index == 1 ? predicted.value : 1 - predicted.value) - truth);
    } else {
      const float top = outputs[predicted.index];
      tally.loss += top - outputs[truth] - std::log(predicted.value);
      // The floor keeps denormals, which are slow, out of the gradient.
      outputs = (outputs - top).max(-40).exp() * static_cast<float>(predicted.value);
      outputs[truth] -= 1;
    }
  }
  return tally;
}

}  // namespace gradserve::trainer
