// Calls that wait: they release the GIL, heed Ctrl-C, and raise a gradserve.Error when they fail.
#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cpp/options.h"

namespace gradserve::python {

namespace nb = nanobind;

[[noreturn]] void Raise(const absl::Status& status);

template <typename T>
T ValueOrRaise(absl::StatusOr<T> result) {
  if (!result.ok()) Raise(result.status());
  return *std::move(result);
}

// Runs `call` without the GIL. `inputs` owns the memory that it reads. Setting `abandon` from
// another thread interrupts it. `when_slow` is called once, with the GIL, if it takes long.
void Wait(
    const std::function<absl::Status(const Interrupt&)>& call, nb::handle inputs = nb::none(),
    const std::atomic<bool>* abandon = nullptr, absl::FunctionRef<void()> when_slow = [] {});

// Moves a result into `into`, so that Wait can return it.
template <typename T>
absl::Status Keep(absl::StatusOr<T> result, auto& into) {
  if (!result.ok()) return result.status();
  into = *std::move(result);
  return absl::OkStatus();
}

}  // namespace gradserve::python
