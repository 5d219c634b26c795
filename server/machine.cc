#include "server/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/match.h"

namespace gradserve {
namespace {

// The directories of our control group and of those above it, any of which may hold a limit. In a
// container, ours is mounted as the root.
std::vector<std::string> ControlGroups(const std::string& controller) {
  std::vector<std::string> directories;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    const bool unified = controllers.empty();
    if (!unified && !absl::StrContains("," + controllers + ",", "," + controller + ",")) continue;
    const std::string root = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/" + controller;
    for (std::filesystem::path group = path;; group = group.parent_path()) {
      directories.push_back(root + group.string());
      if (!group.has_relative_path()) break;
    }
  }
  return directories;
}

}  // namespace

size_t UsableCores() {
  cpu_set_t cores;
  int64_t least = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
  for (const std::string& group : ControlGroups("cpu")) {
    int64_t quota = 0;
    int64_t period = 0;
    std::ifstream(group + "/cpu.max") >> quota >> period;
    std::ifstream(group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(group + "/cpu.cfs_period_us") >> period;
    if (quota > 0 && period > 0) least = std::min(least, (quota + period - 1) / period);
  }
  return least;
}

size_t UsableMemory() {
  size_t least = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const std::string& group : ControlGroups("memory")) {
    for (const char* file : {"/memory.max", "/memory.limit_in_bytes"}) {
      if (size_t limit = 0; std::ifstream(group + file) >> limit) least = std::min(least, limit);
    }
  }
  return least;
}

size_t AllowManyFiles() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  return files.rlim_cur;
}

}  // namespace gradserve
