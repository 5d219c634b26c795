// A listing of sessions as Prometheus metrics.
#pragma once

#include <string>

#include "gradserve/v1/calls.pb.h"

namespace gradserve {

// In Prometheus's text format. docs/monitoring.md lists them.
std::string MetricsText(const v1::ListResponse& listing);

}  // namespace gradserve
