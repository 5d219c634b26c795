// Where and how the server logs.
#pragma once

#include <string>

namespace gradserve {

// Sends spdlog's messages to stderr: as lines of text, or as one JSON object a line.
void StartLogging(const std::string& level, bool json);

}  // namespace gradserve
