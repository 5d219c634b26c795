#include "client/cli/trainer/labels.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "client/cli/trainer/examples.h"
#include "client/cli/trainer/words.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve::trainer {

std::string CanonicalLabel(const std::string& label) {
  // Past 2^53, two ids could be the same double.
  const std::optional<double> number = AsNumber(label);
  if (number && std::abs(*number) < 0x1p53) return NumberText(*number + 0.0);
  const auto letters = CountCharacters(label);
  return letters == 1 ? label : Fold(label).value_or(label);
}

absl::StatusOr<Label> Labels::Add(const std::string& text, size_t line) {
  if (text.empty()) return LineError(path_, line, "the row has no label");
  const std::optional<double> number = AsNumber(text);
  if (!number && !first_word_) first_word_ = {text, number, line};
  const double distance = number.value_or(0) - mean_;
  mean_ += distance / static_cast<double>(++rows_);
  squares_ += distance * (number.value_or(0) - mean_);
  too_many_ |= seen_.size() > kMaxClasses;
  if (too_many_) return Label{kNoClass, number.value_or(0)};

  const auto [spelling, new_spelling] = by_spelling_.try_emplace(text);
  if (new_spelling)
    spelling->second = by_meaning_.try_emplace(CanonicalLabel(text), seen_.size()).first->second;
  if (spelling->second == seen_.size()) seen_.push_back({text, number, line});
  ++seen_[spelling->second].count;
  return Label{spelling->second, number.value_or(0)};
}

absl::StatusOr<Task> Labels::GuessTask() const {
  const auto numbers = static_cast<size_t>(
      std::ranges::count_if(seen_, [](const Seen& seen) { return seen.number.has_value(); }));
  if (first_word_) {
    const auto numeral = [](const Seen& seen) {
      return seen.text.find_first_not_of("0123456789+-,.%$ ") == std::string::npos;
    };
    if (2 * numbers > seen_.size() || (seen_.size() > 2 && std::ranges::all_of(seen_, numeral))) {
      return LineError(
          path_, first_word_->line,
          "the label " + Quote(first_word_->text) +
              " is not a plain number like 1234.5; mend it, or pass --task classification");
    }
    if (rows_ >= 100 && 2 * seen_.size() > rows_) {
      return absl::InvalidArgumentError(path_ +
                                        ": most rows have a label of their own; choose another "
                                        "column with --label, or pass --task classification");
    }
    return Task::kClassification;
  }
  const auto whole = [](const Seen& seen) { return *seen.number == std::round(*seen.number); };
  const auto [low, high] = std::ranges::minmax_element(seen_, {}, &Seen::number);
  // Classes are counted off from 0 or 1.
  const bool counted = std::abs(*low->number) <= 1 &&
                       *high->number <= static_cast<double>(numbers) * 1.1 && numbers * 5 <= rows_;
  const bool classes =
      numbers <= 2 || (std::ranges::all_of(seen_, whole) && (numbers <= 10 || counted));
  return classes && !too_many_ ? Task::kClassification : Task::kRegression;
}

absl::Status Labels::CheckNoStray() const {
  const auto rare = [](const Seen& seen) { return seen.count < 20; };
  const auto stray = std::ranges::find_if(seen_, rare);
  if (seen_.size() < 3 || std::ranges::count_if(seen_, rare) != 1 || stray->count != 1)
    return absl::OkStatus();
  return LineError(path_, stray->line,
                   "no other row has the label " + Quote(stray->text) +
                       "; if it is not a slip or a row of totals, pass --task classification");
}

absl::StatusOr<std::vector<std::string>> Labels::Classes() const {
  GS_RETURN_IF_ERROR(CheckFew());
  if (seen_.size() == 1) {
    return absl::InvalidArgumentError(
        path_ + ": every row has the label " + Quote(seen_[0].text) +
        "; if other trainers have the rest, list them all with --classes");
  }
  std::vector<std::tuple<std::optional<double>, std::string, std::string>> order;
  order.reserve(seen_.size());
  for (const Seen& seen : seen_)
    order.emplace_back(seen.number, CanonicalLabel(seen.text), seen.text);
  std::ranges::sort(order);
  std::vector<std::string> classes(order.size());
  std::ranges::transform(order, classes.begin(),
                         [](const auto& entry) { return std::get<2>(entry); });
  return classes;
}

absl::Status Labels::CheckNumbers() const {
  if (!first_word_) return absl::OkStatus();
  return LineError(
      path_, first_word_->line,
      "the label " + Quote(first_word_->text) + " is not a number, which regression needs");
}

absl::Status Labels::CheckFew() const {
  if (seen_.size() <= kMaxClasses) return absl::OkStatus();
  return LineError(path_, seen_.back().line,
                   absl::StrCat("there are more than ", kMaxClasses, " classes"));
}

double Labels::deviation() const { return std::sqrt(squares_ / static_cast<double>(rows_)); }

}  // namespace gradserve::trainer
