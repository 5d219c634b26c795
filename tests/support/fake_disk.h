// A file system in memory that fails on request and forgets what was not synced, and a scheduler
// with a clock of its own. For one thread.
#pragma once

#include <map>
#include <random>
#include <set>

#include "server/state/scheduler.h"
#include "server/storage/file_system.h"

namespace gradserve {

class FakeScheduler final : public Scheduler {
 public:
  void Post(std::function<void()> task, Clock::duration delay) override {
    tasks_.emplace(now_ + delay, std::move(task));
  }
  Clock::time_point Now() const override { return now_; }

  void RunUntil(Clock::time_point end) {
    while (!tasks_.empty() && tasks_.begin()->first <= end) {
      now_ = std::max(now_, tasks_.begin()->first);
      tasks_.extract(tasks_.begin()).mapped()();
    }
    now_ = end;
  }
  // As a disk that has stopped answering.
  void Skip(Clock::duration time) { now_ += time; }
  void Forget() { tasks_.clear(); }

 private:
  Clock::time_point now_ = Clock::time_point() + std::chrono::hours(1);
  std::multimap<Clock::time_point, std::function<void()>> tasks_;
};

class FakeFileSystem final : public FileSystem {
 public:
  // Smaller than a disk's, so that small records tear too.
  static constexpr size_t kSector = 64;

  struct Node {
    bool is_directory = false;
    std::string data;
    std::string synced_data;
    std::set<size_t> dirty_sectors;
    std::map<std::string, std::shared_ptr<Node>> entries;
    std::map<std::string, std::shared_ptr<Node>> synced_entries;
  };

  absl::StatusOr<std::shared_ptr<File>> Open(const std::string& path, bool create) override;
  absl::Status Rename(const std::string& from, const std::string& to) override;
  absl::Status MakeDirectory(const std::string& path) override;
  absl::Status RemoveAll(const std::string& path) override;
  absl::StatusOr<std::vector<std::string>> List(const std::string& directory) override;
  absl::Status SyncDirectory(const std::string& directory) override;

  // Each sector and directory that was not synced survives with this probability.
  void CutPower(double survival, std::mt19937& random) { CutPower(*root_, survival, random); }
  std::string PathEnding(const std::string& ending) const {
    for (const auto& [path, file] : Files()) {
      if (path.ends_with(ending)) return path;
    }
    throw std::invalid_argument(ending);
  }
  // By path.
  std::map<std::string, std::shared_ptr<Node>> Files() const;

  // Operations are numbered from 0. Those in [fail_from, fail_until) fail.
  size_t operations = 0;
  size_t fail_from = SIZE_MAX;
  size_t fail_until = SIZE_MAX;
  size_t bytes_written = 0;
  size_t file_syncs = 0;

 private:
  class FakeFile;

  absl::Status Count();
  Node* Find(const std::string& path) const;
  static void CutPower(Node& node, double survival, std::mt19937& random);

  std::shared_ptr<Node> root_ = std::make_shared<Node>(Node{.is_directory = true});
};

}  // namespace gradserve
