#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "server/rpc/backend.h"

namespace gradserve {

// Makes a call whose tensors list their values, and returns a reply whose tensors do. Blocks until
// then, or until `cancelled` says so.
absl::StatusOr<v1::ExchangeResponse> CallAndWait(Backend backend, v1::ExchangeRequest request,
                                                 const std::function<bool()>& cancelled);

}  // namespace gradserve
