// What the List call and the status page show.
#pragma once

#include <functional>
#include <string>

#include "server/rpc/backend.h"

namespace gradserve {

// Up to `count` sessions whose names sort after `after`.
v1::ListResponse ListSessions(Backend backend, const std::string& after, size_t count, bool watch,
                              const std::function<bool()>& cancelled);

}  // namespace gradserve
