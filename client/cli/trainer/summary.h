// How the runs of `gradserve train` compare, and what it prints of them.
#pragma once

#include <string>
#include <vector>

#include "client/cli/trainer/fit.h"

namespace gradserve::trainer {

// Lower is better.
double Rank(const Fitted& fitted);

std::string ReportJson(const Dataset& data, const std::vector<Fitted>& results, const Fitted& best);
std::string ReportText(const Dataset& data, const std::vector<Fitted>& results, const Fitted& best);

}  // namespace gradserve::trainer
