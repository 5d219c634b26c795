#include "client/cpp/transfer.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/json.h"
#include "client/cpp/safetensors.h"
#include "proto/wire/posix.h"
#include "proto/wire/random_id.h"
#include "proto/wire/shape.h"
#include "proto/wire/status.h"

namespace gradserve::client {
namespace {

// In the metadata: the PullResponse that the file was written from, as JSON.
constexpr const char* kSessionKey = "gradserve";

// A parameter is written under each of its names, so that a model with tied weights finds them all.
std::vector<std::string> KeysOf(const v1::Tensor& tensor) {
  if (!tensor.accumulator().empty())
    return {absl::StrCat("optimizer/", tensor.accumulator(), "/", tensor.name())};
  std::vector<std::string> keys = {tensor.name()};
  keys.insert(keys.end(), tensor.aliases().begin(), tensor.aliases().end());
  return keys;
}

class ExportWriter {
 public:
  ExportWriter(const Descriptor& file, const ExportOptions& options)
      : file_(file), options_(options) {}

  absl::Status Begin(v1::PullResponse session) {
    v1::Snapshot& snapshot = *session.mutable_snapshot();
    snapshot.clear_epoch();
    snapshot.clear_version();
    if (!options_.state) {
      snapshot.clear_step();
      *session.mutable_settings() = session.first_settings();
    }
    std::vector<std::pair<std::string, Shape>> entries;
    tensors_.clear();
    done_ = total_ = next_ = filled_ = 0;
    for (v1::Tensor& tensor : *snapshot.mutable_tensors()) {
      if (!options_.state) tensor.clear_steps();
      const std::vector<std::string> keys = KeysOf(tensor);
      for (const std::string& key : keys)
        entries.emplace_back(key, Shape(tensor.shape().begin(), tensor.shape().end()));
      GS_ASSIGN_OR_RETURN(const size_t count, ElementCount(ShapeOf(tensor)));
      tensors_.push_back({count * sizeof(float), keys.size()});
      total_ += count * sizeof(float);
    }
    GS_ASSIGN_OR_RETURN(
        const std::string header,
        SafetensorsHeader(entries,
                          {{"format", "pt"}, {kSessionKey, Json(session, /*pretty=*/false)}}));
    start_ = header.size();
    if (ftruncate(*file_, 0) != 0) return FileError("truncate", file_.path());
    return file_.Write(0, std::array{std::as_bytes(std::span(header))});
  }

  absl::Status Take(std::span<const std::byte> data) {
    done_ += data.size();
    while (!data.empty()) {
      if (next_ == tensors_.size()) return absl::InternalError("the server sent too much");
      const auto [bytes, copies] = tensors_[next_];
      const auto piece = data.first(std::min(data.size(), bytes - filled_));
      for (size_t copy = 0; copy < copies; ++copy) {
        GS_RETURN_IF_ERROR(file_.Write(start_ + copy * bytes + filled_, std::array{piece}));
      }
      data = data.subspan(piece.size());
      filled_ += piece.size();
      if (filled_ < bytes) continue;
      start_ += copies * bytes;
      filled_ = 0;
      ++next_;
    }
    if (options_.progress) options_.progress(done_, total_);
    return absl::OkStatus();
  }

  bool whole() const { return done_ == total_; }

 private:
  struct Extent {
    size_t bytes;
    size_t copies;
  };

  const Descriptor& file_;
  const ExportOptions& options_;
  std::vector<Extent> tensors_;
  size_t next_ = 0;
  size_t filled_ = 0;
  uint64_t start_ = 0;
  size_t done_ = 0;
  size_t total_ = 0;
};

// The file's values for each of `wanted`. Every tensor in the file must be wanted.
absl::StatusOr<std::vector<Input>> Match(
    const SafetensorsFile& file, const google::protobuf::RepeatedPtrField<v1::Tensor>& wanted) {
  std::map<std::string, const Input*> unused;
  for (const Input& input : file.tensors()) unused[input.name] = &input;
  std::vector<Input> inputs;
  for (const v1::Tensor& tensor : wanted) {
    const Input* found = nullptr;
    for (const std::string& key : KeysOf(tensor)) {
      if (auto node = unused.extract(key); !node.empty() && found == nullptr) found = node.mapped();
    }
    if (found == nullptr)
      return absl::InvalidArgumentError("the file lacks " + Quote(KeysOf(tensor)[0]));
    Input& input = inputs.emplace_back(tensor.name(), found->shape, found->data);
    input.group = tensor.group();
    input.accumulator = tensor.accumulator();
    if (tensor.has_steps()) input.steps = tensor.steps();
    input.aliases.assign(tensor.aliases().begin(), tensor.aliases().end());
  }
  if (unused.empty()) return inputs;
  return absl::InvalidArgumentError("the file also has " + Quote(unused.begin()->first));
}

absl::Status Overwrite(const Client& client, const std::string& name, const SafetensorsFile& file,
                       const v1::PullResponse* saved, const ImportOptions& options,
                       const Interrupt& interrupt) {
  if (options.settings.ByteSizeLong() != 0) {
    return absl::InvalidArgumentError("overwriting keeps the session's settings; expected none");
  }
  GS_ASSIGN_OR_RETURN(v1::SessionInfo info, client.Describe(name, interrupt));
  Edit edit{.progress = options.progress};
  if (saved != nullptr && saved->snapshot().tensors_size() > 0 &&
      saved->snapshot().tensors(0).has_steps()) {
    GS_ASSIGN_OR_RETURN(edit.load, Match(file, saved->snapshot().tensors()));
    edit.step = saved->snapshot().step();
    for (const v1::Tensor& tensor : info.tensors()) {
      if (std::ranges::find(edit.load, tensor.name(), &Input::name) != edit.load.end()) continue;
      return absl::InvalidArgumentError("the file lacks " + Quote(tensor.name()));
    }
  } else {
    for (v1::Tensor& tensor : *info.mutable_tensors()) tensor.clear_steps();
    GS_ASSIGN_OR_RETURN(edit.load, Match(file, info.tensors()));
  }
  return client.Apply(name, edit, interrupt).status();
}

}  // namespace

absl::Status Export(Session& session, const std::string& path, const ExportOptions& options,
                    const Interrupt& interrupt) {
  const std::string scratch = absl::StrCat(path, ".partial-", RandomId() % 1'000'000);
  GS_ASSIGN_OR_RETURN(const Descriptor file,
                      Descriptor::Open(scratch, O_WRONLY | O_CREAT | O_EXCL, 0666));
  const absl::Cleanup tidy = [&] { unlink(scratch.c_str()); };
  ExportWriter writer(file, options);
  GS_RETURN_IF_ERROR(session.PullTo(options.state, std::bind_front(&ExportWriter::Begin, &writer),
                                    std::bind_front(&ExportWriter::Take, &writer), interrupt));
  if (!writer.whole()) return absl::InternalError("the server sent too little");
  if (fsync(*file) != 0) return FileError("sync", scratch);
  if (rename(scratch.c_str(), path.c_str()) != 0) return FileError("replace", path);
  return SyncDirectory(std::filesystem::absolute(path).parent_path());
}

absl::Status Import(const Client& client, const std::string& name, const std::string& path,
                    const ImportOptions& options, const Interrupt& interrupt) {
  GS_ASSIGN_OR_RETURN(SafetensorsFile opened, SafetensorsFile::Open(path));
  const auto file = std::make_shared<const SafetensorsFile>(std::move(opened));
  const Interrupt holding{interrupt.requested, file};
  v1::PullResponse saved;
  const auto described = file->metadata().find(kSessionKey);
  const bool ours = described != file->metadata().end();
  if (ours && !google::protobuf::util::JsonStringToMessage(described->second, &saved).ok()) {
    return absl::InvalidArgumentError(
        Quote(path) + " describes its session in a way that this version cannot read");
  }
  if (options.overwrite)
    return Overwrite(client, name, *file, ours ? &saved : nullptr, options, holding);

  OpenOptions open{.settings = options.settings,
                   .if_exists = v1::IF_EXISTS_ERROR,
                   .role = v1::ROLE_READER,
                   .progress = options.progress};
  const bool fresh = options.settings.has_optimizer();
  if (!ours && !fresh)
    return absl::InvalidArgumentError(Quote(path) + " names no optimizer, so one must be given");
  std::vector<Input> inputs = file->tensors();
  if (ours) {
    GS_ASSIGN_OR_RETURN(inputs, Match(*file, saved.snapshot().tensors()));
  }
  if (!fresh) {
    open.settings = saved.first_settings();
    open.set = saved.settings();
    open.settings.MergeFrom(options.settings);
    open.set.MergeFrom(options.settings);
    open.step = saved.snapshot().step();
  }
  for (Input& input : inputs) {
    if (fresh) {
      input.group.clear();
      input.steps.reset();
    }
    if (input.accumulator.empty()) {
      open.parameters.push_back(std::move(input));
    } else if (!fresh) {
      open.load.push_back(std::move(input));
    }
  }
  return client.Open(name, open, holding).status();
}

}  // namespace gradserve::client
