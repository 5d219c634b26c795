// The LIBSVM and SVMlight format: "label qid:3 index:value index:value # comment".
#pragma once

#include "absl/status/statusor.h"
#include "client/cli/trainer/examples.h"
#include "client/cli/trainer/text_file.h"

namespace gradserve::trainer {

// Whether most of the first lines are of that form, so that a broken one is reported as such.
bool LooksLikeLibsvm(std::string_view text);

// Drops zeros and the qid, and sums an index that repeats.
absl::StatusOr<Examples> ParseLibsvm(const std::string& path, const Lines& lines);

}  // namespace gradserve::trainer
