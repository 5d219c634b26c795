// The checks that one shard could fail while another passes. They are made before anything is sent.
// Every shard sees all of a call's names, shapes and settings, and so refuses the rest alike.
#pragma once

#include "client/cpp/layout.h"

namespace gradserve {

// Also sets the step's gradient_norm.
absl::Status CheckPush(const Layout& layout, Request& request);

// For an Open or an Edit.
absl::Status CheckUpload(const Request& request);

}  // namespace gradserve
