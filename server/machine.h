// What this process may use of its machine.
#pragma once

#include <cstddef>

namespace gradserve {

// These two are the machine's, or the limit of a container or another control group.
size_t UsableCores();
size_t UsableMemory();
// A session keeps two files open, and a worker one socket. Returns the new limit.
size_t AllowManyFiles();

}  // namespace gradserve
