#include "client/python/native/waiting.h"

#include <nanobind/stl/string.h>

#include <chrono>
#include <optional>

#include "client/python/native/fork.h"
#include "proto/wire/status.h"

namespace gradserve::python {
namespace {

using Clock = std::chrono::steady_clock;

// Taking the GIL can cost milliseconds while another thread computes.
constexpr std::chrono::milliseconds kSignalPeriod{40};
constexpr std::chrono::seconds kLongWait{10};

// A reference that may be dropped on a thread that Python does not know.
std::shared_ptr<const void> Share(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* shared) {
            const auto drop = [](void* dropped) {
              Py_DECREF(static_cast<PyObject*>(dropped));
              return 0;
            };
            if (Py_IsInitialized() == 0) return;
            PyGILState_Check() != 0 ? drop(shared) : Py_AddPendingCall(drop, shared);
          }};
}

}  // namespace

void Raise(const absl::Status& status) {
  const nb::object error = nb::module_::import_("gradserve.errors")
                               .attr("from_status")(absl::StatusCodeToString(status.code()),
                                                    std::string(v1::Reason_Name(ReasonOf(status))),
                                                    std::string(status.message()));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

void Wait(const std::function<absl::Status(const Interrupt&)>& call, nb::handle inputs,
          const std::atomic<bool>* abandon, absl::FunctionRef<void()> when_slow) {
  if (Forked()) {
    Raise(absl::FailedPreconditionError(
        "this process was forked after gradserve had connected, and cannot use it; start it with "
        "multiprocessing's \"spawn\" method, or fork before connecting"));
  }
  std::optional<nb::python_error> signalled;
  Clock::time_point next_check = Clock::now() + kSignalPeriod;
  Clock::time_point slow_from = next_check + kLongWait;
  const auto requested = [&] {
    if (signalled || (abandon != nullptr && *abandon)) return true;
    if (Clock::now() < next_check) return false;
    const nb::gil_scoped_acquire gil;
    try {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (next_check >= slow_from) {
        slow_from = Clock::time_point::max();
        when_slow();
      }
    } catch (nb::python_error& error) {
      signalled.emplace(std::move(error));
    }
    next_check = Clock::now() + kSignalPeriod;
    return signalled.has_value();
  };
  const Interrupt interrupt{std::ref(requested), Share(inputs)};
  absl::Status status;
  {
    const nb::gil_scoped_release unlocked;
    status = call(interrupt);
  }
  if (signalled) throw std::move(*signalled);
  if (!status.ok()) Raise(status);
}

}  // namespace gradserve::python
