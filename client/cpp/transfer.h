// Sessions to and from safetensors files.
#pragma once

#include <string>

#include "client/cpp/client.h"

namespace gradserve::client {

struct ExportOptions {
  // Also write accumulators, step counts and the present settings.
  bool state = false;
  Progress progress;
};

// Writes one version, as it arrives. `path` is replaced only once the new file is whole.
absl::Status Export(Session& session, const std::string& path, const ExportOptions& options = {},
                    const Interrupt& interrupt = {});

struct ImportOptions {
  // An optimizer here takes the place of the file's, and of its state. A file that gradserve did
  // not write needs one. Other settings override the file's.
  v1::Settings settings;
  // Load the file into a session that exists, and keep its settings.
  bool overwrite = false;
  Progress progress;
};

// Creates the session `name` from a file. The interrupt's `inputs_owner` is not needed.
absl::Status Import(const Client& client, const std::string& name, const std::string& path,
                    const ImportOptions& options = {}, const Interrupt& interrupt = {});

}  // namespace gradserve::client
