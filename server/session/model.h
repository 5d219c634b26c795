// All that a session keeps. It changes only by records: Prepare does everything that can fail, and
// Apply the rest. Live calls, replay and simulation all come this way. Not thread-safe.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/session/groups.h"
#include "server/session/history.h"
#include "server/session/validate.h"
#include "server/session/workers.h"
#include "server/state/dense_state.h"
#include "server/storage/checkpoint.h"

namespace gradserve {

class Model {
 public:
  struct Prepared {
    std::optional<Groups> groups;
    std::optional<v1::Settings> controls;
    DensePlan plan;
    TableChange tables;
    Reservation memory;
    size_t description_bytes = 0;
    std::optional<double> gradient_norm;
  };

  static absl::StatusOr<std::unique_ptr<Model>> Create(const v1::OpenRequest& open,
                                                       const Payload& payload, MemoryBudget& memory,
                                                       const v1::Shard& shard = {});
  static absl::StatusOr<std::unique_ptr<Model>> Load(CheckpointReader& reader,
                                                     MemoryBudget& memory);
  ~Model();
  // Makes a model that was loaded the successor of `present`, which may be null. Every client is
  // then told that the session has gone back.
  void Supersede(const Model* present);

  // ABORTED means that memory is short for now.
  absl::StatusOr<Prepared> Prepare(const storage::Record& record, const Payload& payload) const;
  // Run the result while `payload` lives, and before anything else is done with the model.
  DenseUpdate Apply(const storage::Record& record, Prepared prepared, const Payload& payload);
  void MarkDiverged() { diverged_ = true; }
  // That takes another pass over the gradient, so it is done only on request.
  void MeasureNextGradient() { norm_wanted_ = true; }

  // Checks a push without planning it. The groups are set if it changes an option.
  absl::StatusOr<StepChange> CheckStep(const v1::StepRequest& step, const Payload& payload,
                                       std::optional<Groups>& groups) const;
  absl::Status CheckJoinable(const v1::OpenRequest& open) const;

  Checkpoint Save() const;
  v1::Settings Settings(bool first = false) const;
  void Describe(v1::SessionInfo& info, bool brief) const;
  void DescribeTensor(uint32_t id, v1::Tensor& tensor) const;
  void DescribeWorkers(v1::SessionInfo& info) const;

  const std::string& name() const { return name_; }
  // As in v1::SessionInfo. The count is zero if the session is whole.
  const v1::Shard& shard() const { return shard_; }
  bool forming() const { return forming_; }
  uint64_t incarnation() const { return incarnation_; }
  const History& history() const { return history_; }
  uint64_t version() const { return version_; }
  uint64_t step() const { return step_; }
  uint64_t stepped_at() const { return stepped_at_; }
  bool diverged() const { return diverged_; }
  const std::string& creator() const { return creator_; }
  const std::string& last_pusher() const { return last_pusher_; }
  const v1::Mode& mode() const { return controls_.mode(); }
  const Groups& groups() const { return groups_; }
  const DenseState& state() const { return state_; }
  const Tables& tables() const { return tables_; }
  // That of a table or a tensor that it has.
  const Rule& RuleNamed(const std::string& name) const;
  size_t bytes() const { return state_.bytes() + tables_.bytes(); }
  MemoryBudget& memory() const { return memory_; }
  const Workers& workers() const { return workers_; }
  Workers& workers() { return workers_; }

 private:
  Model(std::string name, v1::Shard shard, MemoryBudget& memory)
      : name_(std::move(name)), shard_(std::move(shard)), memory_(memory) {}

  absl::StatusOr<Prepared> PrepareStep(const v1::StepRequest& step, const Payload& payload) const;
  absl::StatusOr<Prepared> PrepareEdit(const v1::EditRequest& edit, const Payload& payload) const;
  absl::Status Reserve(DenseChange change, const Payload& payload, Prepared& prepared) const;
  void CountStep(const storage::Record& record);
  void CountEdit(const storage::Record& record, const Prepared& prepared);
  DenseUpdate Write(Prepared prepared, const Payload& payload);

  const std::string name_;
  const v1::Shard shard_;
  MemoryBudget& memory_;
  uint64_t incarnation_ = 0;
  History history_;
  uint64_t version_ = 0;
  uint64_t step_ = 0;
  uint64_t stepped_at_ = 0;
  bool diverged_ = false;
  bool forming_ = false;
  std::optional<double> loss_;
  std::optional<double> gradient_norm_;
  bool norm_wanted_ = false;
  std::string creator_;
  std::string last_pusher_;
  size_t first_tensor_count_ = 0;
  v1::Settings controls_;
  v1::Settings first_controls_;
  Groups groups_;
  DenseState state_;
  Tables tables_{shard_};
  Workers workers_;
  Reservation descriptions_;
  size_t description_bytes_ = 0;
  size_t longest_note_ = 0;
};

}  // namespace gradserve
