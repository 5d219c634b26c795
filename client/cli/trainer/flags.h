// The flags of gradserve train and gradserve predict.
#pragma once

#include <CLI/CLI.hpp>

#include "client/cli/trainer/commands.h"
#include "proto/wire/text.h"

namespace gradserve::trainer {

inline void AddReadFlags(CLI::App& command, ReadOptions& read) {
  command.add_option("--label", read.columns.given.label,
                     "The label's column in a CSV file, by name or number");
  command.add_option("--text", read.columns.given.text, "The text's column; may be repeated")
      ->allow_extra_args(false);
  command.add_option("--encoding", read.encoding,
                     "Such as windows-1252 or utf-16 (default: UTF-8)");
}

inline CLI::App* AddTrain(CLI::App& app, Options& options) {
  CLI::App* train =
      app.add_subcommand("train", "Train a linear model on a LIBSVM, CSV or TSV file");
  const auto add_number = [&](const char* name, auto& value, const char* help, double least,
                              double most) {
    const auto check = [=](const std::string& text) {
      const std::optional<double> number = AsNumber(text);
      return number >= least && number <= most
                 ? ""
                 : "expected a number from " + NumberText(least) + " to " + NumberText(most);
    };
    return train->add_option(name, value, help)->check(check);
  };
  train->add_option("file", options.file, "The rows to train on, gzipped or not")->required();
  auto* test = train->add_option("--test", options.test, "The rows to test on");
  add_number("--holdout", options.holdout, "Without --test, the share of rows to test on", 0, 0.9)
      ->capture_default_str()
      ->excludes(test);
  train->add_option("--model", options.model, "Save the model here, for predict");
  AddReadFlags(*train, options.read);
  train
      ->add_option_function<std::string>(
          "--format",
          [&](const std::string& name) {
            options.read.format = name == "libsvm" ? Format::kLibsvm : Format::kText;
          },
          "(default: by the file's content)")
      ->transform(CLI::IsMember({"libsvm", "csv"}, CLI::ignore_case));
  train
      ->add_option_function<std::string>(
          "--task",
          [&](const std::string& name) {
            options.task = name == "regression" ? Task::kRegression : Task::kClassification;
          },
          "(default: by the labels)")
      ->transform(CLI::IsMember({"classification", "regression"}, CLI::ignore_case));
  train->add_option("--classes", options.classes, "Every label, if this file lacks some: A,B,C")
      ->delimiter(',')
      ->allow_extra_args(false);
  train
      ->add_option(
          "--optimizer", options.optimizers,
          "The rule, or several to compare: sgd,adagrad,adam (default: adagrad, or ftrl with --l1)")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_number("--lr", options.rate, "The first learning rate (default: by the rule)", 0, 1e6);
  add_number("--batch", options.batch, "Rows a step (default: 32, and more for large files)", 1,
             1e6);
  add_number("--passes,--epochs", options.passes, "Passes over the file (default: by its size)", 1,
             1e6);
  add_number("--l1", options.l1, "Add this times the sum of |weight| to the mean loss", 0, 1e3);
  add_number("--l2", options.l2, "Add this times half the sum of weight² to the mean loss", 0, 1e3);
  add_number("--workers", options.workers, "Threads that step at once, each on its own connection",
             1, 256)
      ->capture_default_str();
  train->add_option("--seed", options.seed, "Of the shuffle")->capture_default_str();
  train->add_option("--session", options.session, "With --server: the session to create or join")
      ->capture_default_str();
  train
      ->add_option("--memory", options.memory,
                   "For rows; more go to a temporary file (default: 1G)")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
      ->type_name("SIZE");
  return train;
}

inline CLI::App* AddPredict(CLI::App& app, Options& options) {
  CLI::App* predict =
      app.add_subcommand("predict", "Print a linear model's prediction for each row of a file");
  predict->add_option("model", options.model, "What train --model saved")->required();
  predict->add_option("file", options.file, "The rows, with or without labels")->required();
  predict->add_flag("--probability", options.probability,
                    "Follow each class with a tab and its probability");
  AddReadFlags(*predict, options.read);
  return predict;
}

}  // namespace gradserve::trainer
