#pragma once

#include "server/session/registry.h"
#include "server/state/memory_budget.h"

namespace gradserve {

// What the handlers call. It outlives them.
struct Backend {
  Registry& registry;
  MemoryBudget& memory;
  // How long a push may stall, or wait for memory.
  Clock::duration patience;
};

}  // namespace gradserve
