// The checks that turn a stream's messages into a whole payload. They know nothing of gRPC.
#pragma once

#include "absl/status/status.h"
#include "gradserve/v1/calls.pb.h"
#include "proto/wire/packing.h"
#include "server/state/memory_budget.h"
#include "server/state/payload.h"

namespace gradserve {

// Checks the first message of a request, before any memory is reserved for it.
absl::Status CheckHeader(const v1::ExchangeRequest& header, const MemoryBudget& memory);

// Appends the `data` of one message, unless it is out of place or leaves the request short.
absl::Status AppendChunk(const v1::ExchangeRequest& message, Pieces data, Payload& payload);

}  // namespace gradserve
