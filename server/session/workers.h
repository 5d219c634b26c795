// The workers that a session knows, and the last change that each made. Not thread-safe.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "gradserve/v1/session.pb.h"
#include "server/session/call.h"

namespace gradserve {

class Workers {
 public:
  struct Worker {
    uint64_t sequence = 0;
    uint64_t staleness = 0;
    ConnectionId connection = kNoConnection;
    uint64_t last_call = 0;
  };

  // At the limit, forgets the disconnected worker that has been silent longest.
  absl::Status Join(const std::string& id, const Call& call);

  // The sender of a change, or null if it gave no id. Refuses an id that is unknown, and a sequence
  // number from before the worker's last.
  absl::StatusOr<Worker*> Identify(const v1::Identity& identity, const Call& call);

  void Forget(const std::string& id) { workers_.erase(id); }
  void Disconnect(ConnectionId connection);

  bool Knows(const std::string& id) const { return workers_.contains(id); }
  bool IsConnected(const std::string& id) const {
    return Knows(id) && workers_.at(id).connection != kNoConnection;
  }
  size_t CountConnected() const;
  void Describe(v1::SessionInfo& info) const;

 private:
  void Touch(Worker& worker, const Call& call);

  std::map<std::string, Worker> workers_;
  uint64_t calls_ = 0;
};

}  // namespace gradserve
