// A worker's or a reader's handle on one session. Use it from one thread at a time.
// A call that is refused changes nothing, unless its reason is REASON_PARTLY_APPLIED, and the
// session stays usable. After REASON_WENT_BACK, which is reported once, pull before you step again.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/compressor.h"
#include "client/cpp/edit.h"
#include "client/cpp/heartbeat.h"
#include "client/cpp/layout.h"
#include "client/cpp/recycler.h"
#include "client/cpp/router.h"
#include "client/cpp/tensor.h"

namespace gradserve::client {

struct StepOptions {
  std::optional<double> loss;
  // How many samples the gradients are the mean of.
  std::optional<double> weight;
  // There are no gradients this time. Other workers do not wait for them.
  bool skip = false;
  // Settings to change, for this step and later ones.
  std::optional<v1::Settings> set;
  // The version that the gradients were computed on, if it is not the one last received.
  std::optional<uint64_t> based_on;
  // Leaves out of the reply the tensors that have not changed since this version, which this handle
  // received.
  std::optional<uint64_t> changed_since;
  // For StepInto. Its index is a position in `out`.
  Observer observe;
  // Sparse gradients, applied together with the dense ones. Repeated keys are summed.
  std::span<const Rows> rows;
  // Filled with the rows as they are just after this update.
  std::span<const Lookup> lookups;
};

// As v1::Selection.
struct PullOptions {
  std::vector<std::string> names;  // Empty for all.
  std::optional<uint64_t> if_newer_than;
  bool accumulators = false;  // Later gradients are not taken to be computed on such a pull.
  std::span<const Lookup> lookups;
};

// All that a table held at one version.
struct TableCopy {
  v1::Table table;
  std::vector<float> records;  // As in v1::TableRecords.
};

class Session {
 public:
  // Client::Open calls this.
  static absl::StatusOr<std::unique_ptr<Session>> FromOpen(std::unique_ptr<Router> router,
                                                           const v1::ExchangeResponse& opened,
                                                           v1::Encoding wire);
  ~Session() { Close(); }

  // Pushes gradients, and returns all parameters as they are just after this update.
  absl::StatusOr<Tensors> Step(std::span<const Input> gradients, const StepOptions& options = {},
                               const Interrupt& interrupt = {});
  // As Step, but fetches only the tensors in `out`, into the caller's memory. If the server is
  // lost or the call is interrupted, `out` may be partly filled.
  absl::Status StepInto(std::span<const Input> gradients, std::span<const Output> out,
                        const StepOptions& options = {}, const Interrupt& interrupt = {});

  absl::StatusOr<Tensors> Pull(const PullOptions& options = {}, const Interrupt& interrupt = {});
  // Of the options, `names` and `accumulators` do not apply.
  absl::Status PullInto(std::span<const Output> out, const PullOptions& options = {},
                        const Interrupt& interrupt = {});

  // Reads rows of one version, and no tensors. An unseen key gives its initial values, and is not
  // stored.
  absl::Status LookupInto(std::span<const Lookup> lookups, const Interrupt& interrupt = {});
  absl::StatusOr<TableCopy> PullTable(const std::string& name, const Interrupt& interrupt = {});
  // That of one row of a table or a tensor.
  absl::StatusOr<Shape> RowShape(const std::string& name, const Interrupt& interrupt = {});

  // Passes everything, tables too, to `consume` as it arrives. After a reconnection it begins
  // again.
  absl::Status PullTo(bool accumulators,
                      const std::function<absl::Status(const v1::PullResponse&)>& begin,
                      const Consumer& consume, const Interrupt& interrupt = {});

  // Changes settings, adds tensors or overwrites values, all at once.
  absl::StatusOr<v1::SessionInfo> Apply(const Edit& edit, const Interrupt& interrupt = {});

  absl::StatusOr<v1::SessionInfo> Describe(const Interrupt& interrupt = {});

  // Leaves the session, which stays on the server. Waits two seconds at most.
  void Close();

  const std::string& name() const { return name_; }

  // Whether this handle's Open made the session.
  bool created() const { return created_; }
  // The number of updates, and of optimizer steps, in the values last received.
  uint64_t version() const { return version_; }
  uint64_t step() const { return step_; }
  // The positions in `out` that the last StepInto or PullInto filled.
  const std::vector<size_t>& filled() const { return filled_; }
  // Whether a parameter has saturated.
  bool diverged() const { return diverged_; }
  // What became of the last step, and who was waited for in vain.
  v1::Outcome outcome() const { return outcome_; }
  const std::vector<std::string>& missing() const { return missing_; }
  // Empty for a reader.
  const std::string& worker() const { return identity_.worker(); }

 private:
  Session() = default;

  absl::Status PrepareStep(std::span<const Input> gradients, const StepOptions& options,
                           Request& request, const Interrupt& interrupt);
  absl::Status AddGradients(std::span<const Input> gradients, const StepOptions& options,
                            Request& request, const Interrupt& interrupt);
  // Another worker may have added that table or tensor.
  absl::Status AskIfUnknown(const std::string& name, const Interrupt& interrupt);
  v1::Selection& PreparePull(const PullOptions& options, Request& request) const;
  absl::Status Sign(v1::Identity& identity);

  // The ids of `views`, asking the server if another worker may have added one.
  template <typename Float>
  absl::StatusOr<std::vector<uint32_t>> Resolve(const char* kind,
                                                std::span<const View<Float>> views,
                                                const Interrupt& interrupt);
  absl::StatusOr<Tensors> Fetch(Request& request, std::span<const Lookup> lookups,
                                const Interrupt& interrupt);
  absl::Status FetchInto(Request& request, std::span<const Output> out,
                         std::span<const Lookup> lookups, const Interrupt& interrupt);
  // `request` has a `place` for its tensors, which this extends.
  absl::Status CallWithLookups(Request& request, std::span<const Lookup> lookups,
                               const Interrupt& interrupt);
  absl::StatusOr<v1::ExchangeResponse> Call(Request& request, const Interrupt& interrupt);
  absl::Status StartOver(const v1::ExchangeResponse& opened);
  absl::Status Rejoin(const Interrupt& interrupt);
  // Tells the server of a step that was refused here, so that no worker waits for it.
  absl::Status Excuse(const Request& refused, absl::Status cause, const Interrupt& interrupt);
  absl::Status Learn(const v1::SessionInfo& info);
  absl::Status Refusal(const absl::Status& cause) const;

  std::unique_ptr<Router> router_;  // Null once closed.
  std::string name_;
  v1::Identity identity_;
  Layout layout_;
  Compressor compressor_;
  Recycler recycler_;
  Seconds lease_{};
  std::unique_ptr<Heartbeat> heartbeat_;
  v1::Outcome outcome_ = v1::OUTCOME_UNSPECIFIED;
  std::vector<std::string> missing_;
  std::vector<size_t> filled_;
  bool created_ = false;
  bool paced_ = false;  // Others may wait for this worker.
  bool diverged_ = false;
  uint64_t version_ = 0;
  uint64_t step_ = 0;
  uint64_t based_on_ = 0;  // The version of the oldest values that the caller may be using.
};

}  // namespace gradserve::client
