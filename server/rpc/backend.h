// What every handler needs of the server.
#pragma once

#include "server/protection.h"
#include "server/rpc/gate.h"
#include "server/session/registry.h"
#include "server/state/memory_budget.h"

namespace gradserve {

// What the handlers call. It outlives them.
struct Backend {
  Registry& registry;
  MemoryBudget& memory;
  const Protection& protection;
  Gate& gate;
  // How long a push may stall, or wait for memory.
  Clock::duration patience;
  Clock::time_point started = Clock::now();
};

}  // namespace gradserve
