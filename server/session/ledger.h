// A model and its journal: logs a change, makes it, and acknowledges it when that is safe.
// Not thread-safe.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "server/session/model.h"
#include "server/session/selection.h"
#include "server/state/thread_pool.h"
#include "server/storage/store.h"

namespace gradserve {

// What sessions share. It outlives them.
struct Resources {
  MemoryBudget& memory;
  ThreadPool& pool;
  Store* store;  // Null if sessions live in memory alone.
  // How long a silent worker is waited for.
  Clock::duration lease;
};

// A push that has yet to be answered.
struct Waiter {
  v1::Identity identity;
  Selection selection;
  std::shared_ptr<Replier> replier;
  v1::Outcome outcome = v1::OUTCOME_APPLIED;
  Clock::time_point since;
};

class Ledger {
 public:
  // These three give a new model its files, read one back, and go back to a tag or, with no tag, to
  // what is intact.
  static absl::StatusOr<Ledger> Create(std::unique_ptr<Model> model, Resources resources);
  static absl::StatusOr<Ledger> Recover(const std::string& name, Resources resources);
  static absl::StatusOr<Ledger> Restore(const std::string& name, const std::string& tag,
                                        const Model* present, Resources resources);

  Model& model() { return *model_; }
  const Model& model() const { return *model_; }
  const Resources& resources() const { return resources_; }
  // Null in memory.
  Journal* journal() const { return journal_.get(); }

  // Changes nothing if it fails. Pass the result of a step to Answer.
  absl::StatusOr<DenseUpdate> Commit(storage::Record& record, const Payload& payload = {});

  // Runs `update`, and replies to `waiters` with the parameters that result. Frees `spent` first,
  // so that the next push reuses its memory.
  void Answer(std::span<Waiter> waiters, DenseUpdate update = {}, Payload* spent = nullptr,
              std::span<const std::string> missing = {});
  // Replies to a change other than a step.
  void Acknowledge(const std::shared_ptr<Replier>& replier, Reply reply);
  void Snapshot(Selection& selection, v1::Snapshot& snapshot, Reply& reply) const;

  // Starts a checkpoint if one is due. Returns when to call again.
  std::optional<Clock::time_point> Maintain(Clock::time_point now);

 private:
  Ledger(std::unique_ptr<Model> model, std::shared_ptr<Journal> journal, Resources resources)
      : model_(std::move(model)), journal_(std::move(journal)), resources_(resources) {}

  void EndWhenSafe(const std::shared_ptr<Replier>& replier);

  std::unique_ptr<Model> model_;
  std::shared_ptr<Journal> journal_;
  Resources resources_;
  bool restarted_ = false;  // The next change starts an epoch.
};

}  // namespace gradserve
