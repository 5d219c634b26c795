#include "tests/support/fake_disk.h"

#include <cstring>

#include "absl/strings/str_split.h"
#include "proto/wire/status.h"

namespace gradserve {
namespace {

using Node = FakeFileSystem::Node;

std::string Parent(const std::string& path) { return path.substr(0, path.rfind('/')); }
std::string Leaf(const std::string& path) { return path.substr(path.rfind('/') + 1); }
absl::Status Missing(const std::string& path) { return absl::InternalError("no " + path); }

void Persist(Node& node, size_t sector) {
  const size_t start = sector * FakeFileSystem::kSector;
  if (start >= node.data.size()) return;
  const std::string bytes = node.data.substr(start, FakeFileSystem::kSector);
  node.synced_data.resize(std::max(node.synced_data.size(), start + bytes.size()));
  node.synced_data.replace(start, bytes.size(), bytes);
}

void Collect(const Node& node, const std::string& path,
             std::map<std::string, std::shared_ptr<Node>>& files) {
  for (const auto& [name, child] : node.entries) {
    const std::string child_path = std::string(path).append("/").append(name);
    child->is_directory ? Collect(*child, child_path, files) : void(files[child_path] = child);
  }
}

}  // namespace

class FakeFileSystem::FakeFile final : public File {
 public:
  FakeFile(FakeFileSystem& files, std::shared_ptr<Node> node)
      : files_(files), node_(std::move(node)) {}

  absl::Status Write(uint64_t offset, std::span<const Bytes> parts) override {
    std::string bytes;
    for (const Bytes part : parts)
      bytes.append(reinterpret_cast<const char*>(part.data()), part.size());
    absl::Status status = files_.Count();
    // The first write to fail lands whole or in its first sectors, and later ones not at all.
    if (!status.ok() && files_.operations > files_.fail_from + 1) return status;
    if (!status.ok() && files_.operations % 2 == 0) {
      bytes.resize(std::max(offset, (offset + bytes.size() / 2) / kSector * kSector) - offset);
    }
    node_->data.resize(std::max(node_->data.size(), offset + bytes.size()));
    node_->data.replace(offset, bytes.size(), bytes);
    for (size_t sector = offset / kSector; sector * kSector < offset + bytes.size(); ++sector) {
      node_->dirty_sectors.insert(sector);
    }
    files_.bytes_written += bytes.size();
    return status;
  }

  absl::Status Read(uint64_t offset, std::span<std::byte> into) override {
    GS_RETURN_IF_ERROR(files_.Count());
    if (offset + into.size() > node_->data.size()) return absl::OutOfRangeError("cut short");
    if (!into.empty()) std::memcpy(into.data(), &node_->data[offset], into.size());
    return absl::OkStatus();
  }

  absl::StatusOr<uint64_t> Size() override {
    GS_RETURN_IF_ERROR(files_.Count());
    return node_->data.size();
  }

  absl::Status Truncate(uint64_t size) override {
    GS_RETURN_IF_ERROR(files_.Count());
    node_->data.resize(size);
    return absl::OkStatus();
  }

  absl::Status Sync() override {
    // As on Linux, a failed sync marks the pages clean without writing them.
    const std::set<size_t> sectors = std::exchange(node_->dirty_sectors, {});
    GS_RETURN_IF_ERROR(files_.Count());
    ++files_.file_syncs;
    for (const size_t sector : sectors) Persist(*node_, sector);
    node_->synced_data.resize(node_->data.size());
    return absl::OkStatus();
  }

 private:
  FakeFileSystem& files_;
  std::shared_ptr<Node> node_;
};

absl::Status FakeFileSystem::Count() {
  const size_t number = operations++;
  return number >= fail_from && number < fail_until
             ? absl::ResourceExhaustedError("the disk is full")
             : absl::OkStatus();
}

Node* FakeFileSystem::Find(const std::string& path) const {
  Node* node = root_.get();
  for (const auto name : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    const auto found = node->entries.find(std::string(name));
    if (found == node->entries.end()) return nullptr;
    node = found->second.get();
  }
  return node;
}

absl::StatusOr<std::shared_ptr<File>> FakeFileSystem::Open(const std::string& path, bool create) {
  GS_RETURN_IF_ERROR(Count());
  Node* parent = Find(Parent(path));
  if (parent == nullptr || (!create && Find(path) == nullptr)) return Missing(path);
  return std::make_shared<FakeFile>(
      *this, parent->entries.try_emplace(Leaf(path), std::make_shared<Node>()).first->second);
}

absl::Status FakeFileSystem::Rename(const std::string& from, const std::string& to) {
  GS_RETURN_IF_ERROR(Count());
  if (Find(from) == nullptr || Parent(from) != Parent(to)) return Missing(from);
  auto& entries = Find(Parent(from))->entries;
  entries.insert_or_assign(Leaf(to), entries.extract(Leaf(from)).mapped());
  return absl::OkStatus();
}

absl::Status FakeFileSystem::MakeDirectory(const std::string& path) {
  GS_RETURN_IF_ERROR(Count());
  if (Find(Parent(path)) == nullptr) return Missing(path);
  Find(Parent(path))
      ->entries.try_emplace(Leaf(path), std::make_shared<Node>(Node{.is_directory = true}));
  return absl::OkStatus();
}

absl::Status FakeFileSystem::RemoveAll(const std::string& path) {
  GS_RETURN_IF_ERROR(Count());
  if (Node* node = Find(path)) {
    // Its contents may go from the disk before its name does.
    node->entries.clear();
    node->synced_entries.clear();
    Find(Parent(path))->entries.erase(Leaf(path));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> FakeFileSystem::List(const std::string& directory) {
  GS_RETURN_IF_ERROR(Count());
  if (Find(directory) == nullptr) return Missing(directory);
  std::vector<std::string> names;
  for (const auto& [name, node] : Find(directory)->entries) names.push_back(name);
  return names;
}

absl::Status FakeFileSystem::SyncDirectory(const std::string& directory) {
  GS_RETURN_IF_ERROR(Count());
  Node* node = Find(directory);
  if (node == nullptr) return Missing(directory);
  node->synced_entries = node->entries;
  return absl::OkStatus();
}

void FakeFileSystem::CutPower(Node& node, double survival, std::mt19937& random) {
  std::bernoulli_distribution survives(survival);
  for (const size_t sector : std::exchange(node.dirty_sectors, {})) {
    if (survives(random)) Persist(node, sector);
  }
  node.data = node.synced_data;
  if (survives(random)) node.synced_entries = node.entries;
  node.entries = node.synced_entries;
  for (const auto& [name, child] : node.entries) CutPower(*child, survival, random);
}

std::map<std::string, std::shared_ptr<Node>> FakeFileSystem::Files() const {
  std::map<std::string, std::shared_ptr<Node>> files;
  Collect(*root_, "", files);
  return files;
}

}  // namespace gradserve
