// Finds the header of a CSV file, and which of its columns hold the label and the text.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/trainer/csv.h"

namespace gradserve::trainer {

// Each is a name in the header, or a number from 1. Empty where there is none.
struct ColumnNames {
  std::string label;
  std::vector<std::string> text;
};

struct ColumnChoice {
  ColumnNames given;
  // Those of the file that the model was trained on. They are used if this header has them.
  ColumnNames usual;
  // For such a model: whether a text is a label that it knows.
  std::function<bool(const std::string&)> knows_label;
  bool needs_label = true;
};

struct CsvColumns {
  size_t first_row = 0;             // The records before it are titles and the header.
  std::vector<std::string> header;  // Empty if there is none.
  size_t width = 0;
  std::optional<size_t> label;
  std::vector<size_t> text;
  bool guessed = false;  // From the rows, with no name to go by.

  ColumnNames names() const;
};

// `records` are the file's first. NOT_FOUND if they need no label, and seem to be plain lines.
absl::StatusOr<CsvColumns> FindColumns(std::span<const Record> records, const ColumnChoice& choice);

}  // namespace gradserve::trainer
