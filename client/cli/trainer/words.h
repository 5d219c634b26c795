// The features of a text. Saved models depend on these keys, so they must never change.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/cli/trainer/examples.h"

namespace gradserve::trainer {

// Without letter case, and in Unicode's compatibility form. None if `text` is not UTF-8.
std::optional<std::string> Fold(std::string_view text);

// Appends each word of a folded text with the value 1, and each pair of neighbours with 1/2. A
// symbol, and a character of a script that has no spaces, is a word of its own.
void AppendWords(std::string_view folded, std::vector<Feature>& features);

}  // namespace gradserve::trainer
