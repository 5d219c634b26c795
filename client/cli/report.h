// What the commands print.
#pragma once

#include <string>
#include <vector>

#include "gradserve/v1/session.pb.h"

namespace gradserve::cli {

using Row = std::vector<std::string>;

// In aligned columns.
std::string Table(const std::vector<Row>& rows);

std::string SessionTable(const std::vector<v1::SessionInfo>& sessions);
std::string SettingsText(const v1::Settings& settings);
// Empty if it has no workers.
std::string WorkerTable(const v1::SessionInfo& info);
std::string SessionText(const v1::SessionInfo& info);

}  // namespace gradserve::cli
