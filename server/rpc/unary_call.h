// A unary call, made into the Call that a stream would submit. Thread-safe.
#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "server/rpc/backend.h"

namespace gradserve {

// Makes a call whose tensors list their values, and returns a reply whose tensors do. Blocks until
// then, or until `cancelled` says so.
// `room`, if given, covers the request's values.
absl::StatusOr<Reply> CallAndWait(Backend backend, v1::ExchangeRequest request,
                                  const std::function<bool()>& cancelled,
                                  std::optional<Reservation> room = {});

absl::StatusOr<Reservation> ReserveOrWait(Backend backend, size_t bytes,
                                          const std::function<bool()>& cancelled);

}  // namespace gradserve
