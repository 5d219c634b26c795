#include "client/cli/trainer/dataset.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <iostream>

#include "proto/wire/rows.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve::trainer {
namespace {

using Use = Vocabulary::Use;

// `is_held_out` is asked of each row in turn.
absl::StatusOr<FileForm> ReadInto(Dataset& data, Labels& labels, const ReadOptions& options,
                                  const auto& is_held_out) {
  return ReadExamples(labels.path(), options, [&](const Examples& examples) -> absl::Status {
    size_t start = 0;
    for (const auto& [line, text, end] : examples.rows) {
      GS_ASSIGN_OR_RETURN(const Label label, labels.Add(text, line));
      const std::span features(examples.features.data() + start, end - start);
      const bool held_out = is_held_out();
      GS_RETURN_IF_ERROR(
          (held_out ? data.test : data.train)
              .Add(label, features, data.vocabulary, held_out ? Use::kTest : Use::kTrain));
      start = end;
    }
    return absl::OkStatus();
  });
}

// Small batches learn more from a row, and large ones take less time for it.
size_t DefaultBatch(size_t rows) { return std::clamp<size_t>(std::bit_floor(rows / 512), 32, 512); }

}  // namespace

absl::StatusOr<std::unique_ptr<Dataset>> Dataset::Read(const Options& options) {
  std::unique_ptr<Dataset> data(new Dataset{Labels(options.file),
                                            ExampleStore(options.memory / 4 * 3),
                                            ExampleStore(options.memory / 4)});
  // A mistyped name should not wait for a long read.
  if (!options.test.empty() && access(options.test.c_str(), R_OK) != 0)
    return FileError("open", options.test);
  const double share = options.test.empty() ? options.holdout : 0;
  uint64_t row = 0;
  const auto by_chance = [&] { return 1 - static_cast<double>(MixBits(row++)) * 0x1p-64 < share; };
  GS_ASSIGN_OR_RETURN(data->form, ReadInto(*data, data->labels, options.read, by_chance));
  if (data->vocabulary.size() == 0)
    return absl::InvalidArgumentError(options.file + ": no row has a feature or a word");
  if (!options.test.empty()) {
    ReadOptions alike = options.read;
    alike.format = data->form.format;
    alike.columns.usual = data->form.columns;
    GS_RETURN_IF_ERROR(ReadInto(*data, data->test_labels.emplace(options.test), alike, [] {
                         return true;
                       }).status());
  }
  GS_RETURN_IF_ERROR(data->train.Seal());
  GS_RETURN_IF_ERROR(data->test.Seal());
  return data;
}

absl::StatusOr<ModelSpec> Dataset::Propose(const Options& options) const {
  ModelSpec spec{form, options.classes};
  spec.batch = std::min(options.batch.value_or(DefaultBatch(train.rows())), train.rows());
  if (form.format == Format::kLibsvm) vocabulary.AppendCentred(spec.centred);
  if (!spec.classes.empty()) return spec;
  GS_ASSIGN_OR_RETURN(const Task task,
                      options.task ? absl::StatusOr<Task>(*options.task) : labels.GuessTask());
  if (task == Task::kClassification) {
    if (!options.task) GS_RETURN_IF_ERROR(labels.CheckNoStray());
    GS_ASSIGN_OR_RETURN(spec.classes, labels.Classes());
    if (!options.task && spec.classes.size() > 2 && labels.CheckNumbers().ok()) {
      std::cerr << "the labels are taken as " << spec.classes.size()
                << " classes; if they are amounts, pass --task regression\n";
    }
  } else {
    spec.label_mean = labels.mean();
    spec.label_scale = labels.deviation() > 0 ? labels.deviation() : 1;
  }
  return spec;
}

absl::Status Dataset::CheckFits(const ModelSpec& spec) const {
  if (spec.form.format != form.format) {
    return absl::InvalidArgumentError(labels.path() +
                                      ": the session's model was trained on the other of LIBSVM "
                                      "and text; choose another --session");
  }
  for (const Labels* each : {&labels, &held_out_labels()}) {
    GS_RETURN_IF_ERROR(spec.regression() ? each->CheckNumbers() : each->CheckFew());
  }
  const Objective objective(spec);
  const auto unknown = [&](const Labels::Seen& seen) { return !objective.Knows(seen.text); };
  const auto stranger = std::ranges::find_if(labels.seen(), unknown);
  if (stranger != labels.seen().end()) {
    return LineError(labels.path(), stranger->line,
                     "the label " + Quote(stranger->text) +
                         " is not one of the model's classes, which the first trainer of a session "
                         "sets with --classes");
  }
  const Labels& held_out = held_out_labels();
  const auto untrained = std::ranges::find_if(held_out.seen(), unknown);
  if (untrained == held_out.seen().end()) return absl::OkStatus();
  absl::Status problem = LineError(held_out.path(), untrained->line,
                                   "no training row has the label " + Quote(untrained->text));
  // One rare class may well be missing from many. Otherwise the files spell their labels
  // differently.
  if (spec.classes.size() == 2 || std::ranges::all_of(held_out.seen(), unknown)) return problem;
  std::cerr << problem.message() << "; such rows count as wrong\n";
  return absl::OkStatus();
}

}  // namespace gradserve::trainer
