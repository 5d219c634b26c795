// A client session that Python's threads may share. Its calls take turns.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "client/cpp/session.h"
#include "client/cpp/view_list.h"
#include "client/cpp/waits.h"
#include "client/python/native/fork.h"
#include "client/python/native/waiting.h"
#include "proto/wire/status.h"

namespace gradserve::python {

struct StepViews {
  InputList inputs;
  OutputList outputs;
};

class SharedSession {
 public:
  explicit SharedSession(std::unique_ptr<client::Session> session)
      : version(session->version()),
        step(session->step()),
        diverged(session->diverged()),
        session_(std::move(session)) {}
  ~SharedSession() {
    // In a forked child the connection is the parent's, and must be left alone.
    if (Forked()) std::ignore = session_.release();
  }

  // Runs `call(session, interrupt)` as Wait does, once it is this thread's turn.
  void Run(const auto& call, nb::handle inputs = nb::none(), bool steps = false) {
    std::vector<std::string> missing;
    const bool had_diverged = diverged;
    Wait(
        [&](const Interrupt& interrupt) -> absl::Status {
          GS_ASSIGN_OR_RETURN(const auto turn, TakeTurn(mutex_, interrupt));
          absl::Status status = call(*session_, interrupt);
          version = session_->version();
          step = session_->step();
          diverged = session_->diverged();
          if (ReasonOf(status) == v1::REASON_WENT_BACK) ++setbacks;
          outcome = session_->outcome();
          if (steps) missing = session_->missing();
          return status;
        },
        inputs, &abandoned,
        [&] {
          if (steps) WarnOfWait();
        });
    if (!missing.empty()) Warn("session %r timed out, and went on without workers %s", missing);
    if (diverged && !had_diverged) {
      Warn(
          "session %r has diverged by step %d; lower the rate, and restore a tag or start afresh "
          "with if_exists=\"replace\"",
          step.load());
    }
  }

  // For what never changes after Open.
  const client::Session& opened() const { return *session_; }

  std::atomic<bool> abandoned = false;  // Interrupts the calls of other threads, for good.
  std::atomic<uint64_t> version;
  std::atomic<uint64_t> step;
  std::atomic<bool> diverged;
  std::atomic<v1::Outcome> outcome = v1::OUTCOME_UNSPECIFIED;
  std::atomic<int> setbacks = 0;  // How often the session has gone back.
  StepViews spare_views;          // Guarded by the GIL.

 private:
  void Warn(const char* format, const auto&... values) const {
    nb::module_::import_("logging")
        .attr("getLogger")("gradserve")
        .attr("warning")(format, session_->name(), values...);
  }

  void WarnOfWait() {
    if (std::exchange(warned_of_wait_, true)) return;
    Warn(step == 0 ? "session %r is still waiting for its first step. In Sync mode that needs all "
                     "its workers: start them with this address and name. `gradserve show` lists "
                     "those that have joined"
                   : "a step of session %r is still waiting, for the server or for other workers; "
                     "`gradserve show` says which");
  }

  bool warned_of_wait_ = false;  // Guarded by the GIL.
  std::timed_mutex mutex_;
  std::unique_ptr<client::Session> session_;
};

}  // namespace gradserve::python
