#include "client/cpp/safetensors.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/wire/posix.h"
#include "proto/wire/shape.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {
namespace {

constexpr const char* kMetadataKey = "__metadata__";
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

struct DataType {
  size_t size;
  void (*convert)(const std::byte*, Vector&);
};

template <typename T>
DataType TypeOf() {
  return {sizeof(T), [](const std::byte* bytes, Vector& values) {
            for (float& value : values) {
              std::array<std::byte, sizeof(T)> stored{};
              std::memcpy(stored.data(), std::exchange(bytes, bytes + sizeof(T)), sizeof(T));
              value = static_cast<float>(std::bit_cast<T>(stored));
            }
          }};
}

const std::map<std::string, DataType>& DataTypes() {
  static const std::map<std::string, DataType> types = {
      {"F64", TypeOf<double>()},      {"F32", {sizeof(float), nullptr}},
      {"F16", TypeOf<Eigen::half>()}, {"BF16", TypeOf<Eigen::bfloat16>()},
      {"I64", TypeOf<int64_t>()},     {"I32", TypeOf<int32_t>()},
      {"I16", TypeOf<int16_t>()},     {"I8", TypeOf<int8_t>()},
      {"U64", TypeOf<uint64_t>()},    {"U32", TypeOf<uint32_t>()},
      {"U16", TypeOf<uint16_t>()},    {"U8", TypeOf<uint8_t>()},
      {"BOOL", TypeOf<uint8_t>()}};
  return types;
}

absl::Status Malformed(const auto&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

}  // namespace

absl::StatusOr<std::string> LayOutSafetensors(std::span<StoredTensor> tensors,
                                              const Metadata& metadata) {
  // An entry at a time, since a tree of them all takes many times their size.
  std::string text = nlohmann::json{{kMetadataKey, metadata}}.dump();
  text.pop_back();
  absl::flat_hash_set<std::string_view> names = {kMetadataKey};
  uint64_t offset = 0;
  // Wider types go first, since PyTorch needs each tensor aligned.
  for (const size_t size : {8, 4}) {
    for (StoredTensor& tensor : tensors) {
      if (DataTypes().at(tensor.type).size != size) continue;
      if (!names.insert(tensor.name).second) {
        return absl::FailedPreconditionError("the file would hold the name " + Quote(tensor.name) +
                                             " twice");
      }
      GS_ASSIGN_OR_RETURN(const size_t count, ElementCount(tensor.shape));
      tensor.bytes = count * size;
      tensor.start = std::exchange(offset, offset + tensor.bytes);
      absl::StrAppend(&text, ",", nlohmann::json(tensor.name).dump(), R"(:{"dtype":")", tensor.type,
                      R"(","shape":[)", absl::StrJoin(tensor.shape, ","), R"(],"data_offsets":[)",
                      tensor.start, ",", offset, "]}");
    }
  }
  text += '}';
  text.resize((text.size() + 7) / 8 * 8, ' ');  // Aligns the data.
  if (text.size() > kMaxHeaderBytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the file's names and shapes would take ", text.size(), " bytes, and safetensors allows ",
        kMaxHeaderBytes, "; export without the optimizer's state, or keep a tag"));
  }
  const uint64_t size = text.size();
  for (StoredTensor& tensor : tensors) tensor.start += sizeof size + size;
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + text;
}

absl::StatusOr<SafetensorsFile> SafetensorsFile::Open(const std::string& path) {
  GS_ASSIGN_OR_RETURN(const Descriptor descriptor, Descriptor::Open(path, O_RDONLY));
  GS_ASSIGN_OR_RETURN(const uint64_t size, descriptor.Size());
  SafetensorsFile file;
  absl::Status status = Malformed("it is too short");
  if (size > sizeof(uint64_t)) {
    void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, *descriptor, 0);
    if (start == MAP_FAILED) return FileError("map", path);
    file.mapping_.reset(start, [size](void* mapped) { munmap(mapped, size); });
    madvise(start, size, MADV_SEQUENTIAL);
    try {
      status = file.Parse({static_cast<const std::byte*>(start), size});
    } catch (const nlohmann::json::exception& error) {
      status = Malformed("its header is malformed (", absl::CHexEscape(error.what()), ")");
    }
  }
  GS_RETURN_IF_ERROR(Annotate(status, "cannot read " + Quote(path) + " as safetensors"));
  return file;
}

absl::Status SafetensorsFile::Parse(std::span<const std::byte> file) {
  uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, file.data(), sizeof header_bytes);
  const auto* text = reinterpret_cast<const char*>(file.data()) + sizeof header_bytes;
  if (header_bytes > std::min(kMaxHeaderBytes, file.size() - sizeof header_bytes)) {
    return Malformed(*text == '{'
                         ? "it is cut short"
                         : "it has another format; from PyTorch, use safetensors.torch.save_file");
  }
  const auto data = file.subspan(sizeof header_bytes + header_bytes);
  auto header = nlohmann::json::parse(text, text + header_bytes);
  if (const auto found = header.find(kMetadataKey); found != header.end()) {
    if (!found->is_null()) metadata_ = found->get<Metadata>();
    header.erase(found);
  }

  for (const auto& [name, entry] : header.items()) {
    const std::string tensor = "tensor " + Quote(name);
    const auto dtype = entry.at("dtype").get<std::string>();
    const auto shape = entry.at("shape").get<std::vector<int64_t>>();
    const auto [start, end] = entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
    const auto type = DataTypes().find(dtype);
    if (type == DataTypes().end()) return Malformed(tensor, " has the type ", Quote(dtype));
    const absl::StatusOr<size_t> count = ElementCount(shape);
    if (!count.ok()) return Malformed(tensor, " ", count.status().message());
    if (end < start || end - start != *count * type->second.size) {
      return Malformed(tensor, " has offsets that do not fit its shape");
    }
    if (end > data.size()) return Malformed("it is cut short in ", tensor);

    tensors_.push_back({name, dtype, Shape(shape.begin(), shape.end()),
                        sizeof header_bytes + header_bytes + start, end - start});
  }
  std::ranges::stable_sort(tensors_, {}, &StoredTensor::start);
  return absl::OkStatus();
}

Input SafetensorsFile::Floats(const StoredTensor& tensor) {
  const DataType& type = DataTypes().at(tensor.type);
  // Only ever copied as bytes, so it need not be aligned.
  const auto* values = reinterpret_cast<const float*>(Bytes(tensor));
  if (type.convert != nullptr) {
    Vector& converted =
        *converted_.emplace_back(std::make_unique<Vector>(tensor.bytes / type.size));
    type.convert(Bytes(tensor), converted);
    values = converted.data();
  }
  return {tensor.name, tensor.shape, values};
}

}  // namespace gradserve
