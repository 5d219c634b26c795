// How both ends set gRPC up.
#pragma once

#include <grpc/grpc.h>

#include <array>
#include <cstdlib>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "proto/wire/frame.h"

namespace gradserve {

inline constexpr const char* kServiceName = "gradserve.v1.ParameterService";
inline constexpr const char* kDefaultAddress = "127.0.0.1:7470";

inline constexpr auto kTransportArguments = std::to_array<std::pair<const char*, int>>({
    {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, kMaxMessageBytes},
    // gRPC's bandwidth probe stays on. Without it the connection's window stays at 64 KiB whatever
    // the stream's is, and every larger message waits for extra round trips.
    {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
    {GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0},
    {GRPC_ARG_ENABLE_CHANNELZ, 0},
});

// By default glibc hands gRPC's buffers back to the kernel after each step, and faults them in
// again on the next. It stops once a large block has been freed. Unlike mallopt, freeing one leaves
// a program's own malloc settings in force.
inline void KeepFreedBuffers() {
  void* volatile block = std::malloc(16 << 20);
  std::free(block);
}

// Call before gRPC is used. Debian's Abseil checks each lock for cycles, under one global lock.
inline void PrepareForGrpc() {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  KeepFreedBuffers();
}

}  // namespace gradserve
