#include "server/storage/store.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/wire/random_id.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {
namespace {

constexpr std::string_view kTagPrefix = "tag-";
constexpr const char* kRunPrefix = "run-";
// No session's directory starts with a dot.
constexpr const char* kRubbishPrefix = ".partial-";

std::string RubbishName() { return absl::StrCat(kRubbishPrefix, RandomId()); }

absl::Status InDoubt(const absl::Status& cause) {
  return cause.ok() ? cause : absl::UnknownError(cause.message());
}

absl::Status CheckTag(const std::string& tag) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  if (!tag.empty() && tag.size() <= 64 && std::ranges::all_of(tag, allowed))
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      "the tag is " + Quote(tag) +
      "; expected 1 to 64 letters, digits, dots, dashes or underscores");
}

}  // namespace

bool IsInDoubt(const absl::Status& status) { return absl::IsUnknown(status); }

// In base64, so that a name is never a path.
std::string Store::DirectoryOf(const std::string& name) const {
  return sessions_ + "/" + absl::WebSafeBase64Escape(name);
}

absl::StatusOr<std::vector<std::string>> Store::Scan() {
  GS_RETURN_IF_ERROR(disk_.files.MakeDirectory(sessions_));
  // A killed server may have left renames that only the kernel has.
  GS_RETURN_IF_ERROR(disk_.files.SyncDirectory(root_));
  GS_RETURN_IF_ERROR(disk_.files.SyncDirectory(sessions_));
  GS_ASSIGN_OR_RETURN(const std::vector<std::string> entries, disk_.files.List(sessions_));
  std::vector<std::string> names;
  for (const std::string& entry : entries) {
    const std::string path = sessions_ + "/" + entry;
    std::string name;
    const bool rubbish = entry.starts_with(kRubbishPrefix);
    if (!rubbish && (!absl::WebSafeBase64Unescape(entry, &name) || DirectoryOf(name) != path)) {
      spdlog::warn("{} is not a session, and is left alone", Quote(path));
    } else if (!rubbish && (Tidy(path).value_or(true) || !Tags(name).empty())) {
      names.push_back(name);
    } else {
      disk_.files.RemoveAll(path).IgnoreError();  // It was removed, or never acknowledged.
    }
  }
  return names;
}

absl::StatusOr<bool> Store::Tidy(const std::string& directory) {
  GS_RETURN_IF_ERROR(disk_.files.SyncDirectory(directory));
  GS_ASSIGN_OR_RETURN(const auto runs, ListNumbered(disk_.files, directory, kRunPrefix));
  for (size_t i = 1; i < runs.size(); ++i) {
    GS_RETURN_IF_ERROR(disk_.files.RemoveAll(absl::StrCat(directory, "/", kRunPrefix, runs[i])));
  }
  GS_ASSIGN_OR_RETURN(const std::vector<std::string> entries, disk_.files.List(directory));
  for (const std::string& entry : entries) {
    if (entry.starts_with(kRubbishPrefix)) {
      GS_RETURN_IF_ERROR(disk_.files.RemoveAll(absl::StrCat(directory, "/", entry)));
    }
  }
  return !runs.empty();
}

absl::StatusOr<std::string> Store::RunOf(const std::string& name) {
  const std::string directory = DirectoryOf(name);
  GS_ASSIGN_OR_RETURN(const auto runs, ListNumbered(disk_.files, directory, kRunPrefix));
  if (runs.empty()) return Damaged(directory, "it has no run");
  return absl::StrCat(directory, "/", kRunPrefix, runs[0]);
}

absl::StatusOr<std::shared_ptr<Journal>> Store::Create(Checkpoint checkpoint) {
  FileSystem& files = disk_.files;
  const std::string directory = DirectoryOf(checkpoint.image.name());
  GS_RETURN_IF_ERROR(files.MakeDirectory(directory));
  GS_RETURN_IF_ERROR(files.SyncDirectory(sessions_));
  GS_ASSIGN_OR_RETURN(const auto runs, ListNumbered(files, directory, kRunPrefix));
  const std::string run = absl::StrCat(directory, "/", kRunPrefix, runs.empty() ? 1 : runs[0] + 1);
  const std::string scratch = directory + "/" + RubbishName();

  storage::Image image;
  const auto build = [&]() -> absl::Status {
    GS_RETURN_IF_ERROR(files.MakeDirectory(scratch));
    GS_ASSIGN_OR_RETURN(*checkpoint.image.mutable_log(), Log::Create(files, scratch));
    image = checkpoint.image;
    GS_RETURN_IF_ERROR(SaveCheckpoint(
        files, scratch, "partial", CheckpointName(image.epoch().changes()), std::move(checkpoint)));
    return files.Rename(scratch, run);
  };
  if (absl::Status built = build(); !built.ok()) {
    files.RemoveAll(scratch).IgnoreError();
    return built;
  }
  GS_RETURN_IF_ERROR(InDoubt(files.SyncDirectory(directory)));
  absl::StatusOr<Log> log = Log::Replay(files, run, image.log(), memory_, nullptr);
  GS_RETURN_IF_ERROR(InDoubt(log.status()));
  Tidy(directory).IgnoreError();
  return std::make_shared<Journal>(disk_, run, *std::move(log), image, image.epoch().changes());
}

absl::StatusOr<std::shared_ptr<Journal>> Store::Recover(const std::string& name,
                                                        const Rebuilder& rebuilder) {
  GS_ASSIGN_OR_RETURN(const std::string run, RunOf(name));
  GS_RETURN_IF_ERROR(disk_.files.SyncDirectory(run));
  GS_ASSIGN_OR_RETURN(const auto numbers, ListNumbered(disk_.files, run, kCheckpointPrefix));
  absl::Status first_failure;
  for (const uint64_t number : numbers) {
    auto reader = CheckpointReader::Open(disk_.files, run + "/" + CheckpointName(number));
    if (const absl::Status loaded = reader.ok() ? rebuilder.load(*reader) : reader.status();
        !loaded.ok()) {
      first_failure.Update(loaded);
      continue;
    }
    uint64_t changes = number;
    auto log = Log::Replay(disk_.files, run, reader->image().log(), memory_,
                           [&](const storage::Record& record, const Payload& payload) {
                             ++changes;
                             return rebuilder.replay(record, payload);
                           });
    if (!log.ok() || changes < numbers[0]) {
      first_failure.Update(log.status());
      break;
    }
    if (!first_failure.ok()) {
      spdlog::warn("session {}: {}; an older checkpoint and the log had every change", Quote(name),
                   std::string(first_failure.message()));
    }
    return std::make_shared<Journal>(disk_, run, *std::move(log), reader->image(), changes);
  }
  return numbers.empty() ? Damaged(run, "it has no checkpoint") : first_failure;
}

absl::Status Store::Salvage(const std::string& name, const Rebuilder& rebuilder) {
  GS_ASSIGN_OR_RETURN(const std::string run, RunOf(name));
  GS_ASSIGN_OR_RETURN(const auto numbers, ListNumbered(disk_.files, run, kCheckpointPrefix));
  absl::Status status = Damaged(run, "it has no checkpoint");
  for (const uint64_t number : numbers) {
    auto reader = CheckpointReader::Open(disk_.files, run + "/" + CheckpointName(number));
    status = reader.ok() ? rebuilder.load(*reader) : reader.status();
    // Only damage may cost data. Too little memory, or too old a server, is for the operator.
    if (absl::IsDataLoss(status) || absl::IsOutOfRange(status)) continue;
    GS_RETURN_IF_ERROR(status);
    status =
        Log::Replay(disk_.files, run, reader->image().log(), memory_, rebuilder.replay).status();
    return absl::IsResourceExhausted(status) || absl::IsAborted(status) ? status : absl::OkStatus();
  }
  return status;
}

absl::Status Store::Remove(const std::string& name) {
  const std::string rubbish = sessions_ + "/" + RubbishName();
  GS_RETURN_IF_ERROR(disk_.files.Rename(DirectoryOf(name), rubbish));
  GS_RETURN_IF_ERROR(InDoubt(disk_.files.SyncDirectory(sessions_)));
  disk_.files.RemoveAll(rubbish).IgnoreError();
  return absl::OkStatus();
}

std::vector<std::string> Store::Tags(const std::string& name) {
  std::vector<std::string> tags;
  for (const std::string& entry :
       disk_.files.List(DirectoryOf(name)).value_or(std::vector<std::string>())) {
    if (entry.starts_with(kTagPrefix)) tags.push_back(entry.substr(kTagPrefix.size()));
  }
  std::ranges::sort(tags);
  return tags;
}

absl::StatusOr<std::string> Store::TagPath(const std::string& name, const std::string& tag) {
  const std::vector<std::string> tags = Tags(name);
  if (std::ranges::binary_search(tags, tag)) {
    return DirectoryOf(name).append("/").append(kTagPrefix).append(tag);
  }
  return absl::NotFoundError(absl::StrCat("has no tag ", Quote(tag), "; it has ",
                                          tags.empty() ? "none" : absl::StrJoin(tags, ", ")));
}

void Store::SaveTag(const std::string& tag, Checkpoint checkpoint, Journal::Done done) {
  if (const absl::Status valid = CheckTag(tag); !valid.ok()) return done(valid);
  if (TagPath(checkpoint.image.name(), tag).ok()) {
    return done(
        absl::AlreadyExistsError("already has the tag " + Quote(tag) + "; delete it first"));
  }
  const std::string directory = DirectoryOf(checkpoint.image.name());
  disk_.checkpoints.Post(
      [&files = disk_.files, directory, file = std::string(kTagPrefix) + tag,
       done = std::move(done), checkpoint = std::make_shared<Checkpoint>(std::move(checkpoint))] {
        done(SaveCheckpoint(files, directory, RubbishName(), file, std::move(*checkpoint)));
      },
      {});
}

absl::StatusOr<CheckpointReader> Store::OpenTag(const std::string& name, const std::string& tag) {
  GS_ASSIGN_OR_RETURN(const std::string path, TagPath(name, tag));
  return CheckpointReader::Open(disk_.files, path);
}

absl::Status Store::RemoveTag(const std::string& name, const std::string& tag) {
  GS_ASSIGN_OR_RETURN(const std::string path, TagPath(name, tag));
  GS_RETURN_IF_ERROR(disk_.files.RemoveAll(path));
  return disk_.files.SyncDirectory(DirectoryOf(name));
}

}  // namespace gradserve
