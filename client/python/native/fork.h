// What happens in a child that is forked after gRPC has started, such as a DataLoader's worker.
// gRPC does not survive a fork, so the child must not use it.
#pragma once

#include <cstdint>

namespace gradserve::python {

// Call before connecting to a server on `port`. A child then closes its copies of such
// connections, so that the server notices at once when the parent dies.
void GuardAgainstFork(uint16_t port);

bool Forked();

}  // namespace gradserve::python
