// Makes messages out of a fuzzer's bytes. Names and numbers come mostly from small sets, so that
// requests get past the first checks.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>
#include <google/protobuf/message.h>

#include <array>
#include <cmath>
#include <vector>

#include "proto/wire/text.h"
#include "tests/support/optimizers.h"
#include "tests/support/world.h"

namespace gradserve {

class Arbitrary : public FuzzedDataProvider {
 public:
  using FuzzedDataProvider::FuzzedDataProvider;

  uint8_t Byte() { return ConsumeIntegral<uint8_t>(); }

  uint64_t Integer() {
    const uint8_t kind = Byte();
    if (kind < 224) return kind % 8;
    return kind < 240 ? (uint64_t{1} << Byte() % 64) - kind % 2 : ConsumeIntegral<uint64_t>();
  }

  double Number() {
    return PickValueInArray<double>(
        {0, 0.5, 1, -1, 3, 0.999, 1e-30, 1e6, 1e15, -1e15, 1e38, INFINITY, NAN});
  }

  std::vector<float> Floats() {
    std::vector<float> values(Byte() % 32);
    for (float& value : values) value = static_cast<float>(Number());
    return values;
  }

  // Sets or adds some fields, and keeps the others.
  void Change(google::protobuf::Message& message, int depth = 0) {
    using Field = google::protobuf::FieldDescriptor;
    const auto& reflection = *message.GetReflection();
    const int fields = message.GetDescriptor()->field_count();
    for (int left = Byte() % 6; left > 0 && fields > 0 && depth < 6; --left) {
      const Field* field = message.GetDescriptor()->field(Byte() % fields);
      if (field->cpp_type() != Field::CPPTYPE_MESSAGE) {
        google::protobuf::TextFormat::ParseFieldValueFromString(TextFor(*field), field, &message);
      } else if (!field->is_repeated()) {
        Change(*reflection.MutableMessage(&message, field), depth + 1);
      } else if (const int size = reflection.FieldSize(message, field); size > 0 && ConsumeBool()) {
        Change(*reflection.MutableRepeatedMessage(&message, field, Byte() % size), depth + 1);
      } else {
        Change(*reflection.AddMessage(&message, field), depth + 1);
      }
    }
  }

 private:
  std::string TextFor(const google::protobuf::FieldDescriptor& field) {
    using Field = google::protobuf::FieldDescriptor;
    switch (field.cpp_type()) {
      case Field::CPPTYPE_STRING:
        return PickValueInArray(
            {"'w'", "'t'", "'a'", "'b'", "'s'", "''", "'exp_avg'", "'sum'", "'../x'"});
      case Field::CPPTYPE_BOOL:
        return ConsumeBool() ? "true" : "false";
      case Field::CPPTYPE_FLOAT:
      case Field::CPPTYPE_DOUBLE:
        return NumberText(Number());
      case Field::CPPTYPE_INT64:
        return std::to_string(static_cast<int64_t>(Integer()));
      case Field::CPPTYPE_UINT64:
        return std::to_string(Integer());
      case Field::CPPTYPE_UINT32:
        return std::to_string(static_cast<uint32_t>(Integer()));
      default:
        return std::to_string(Byte() % 6);
    }
  }
};

inline ThreadPool& FuzzPool() {
  static ThreadPool pool(1);
  return pool;
}

inline constexpr size_t kFuzzMemory = 8 << 20;
inline constexpr const char* kFuzzOpen =
    "open { session: 's' worker: 'a' settings { optimizer { adam {} } } "
    "tensors { name: 'w' shape: [2, 2] zeros: true } tables { name: 't' dim: 1 admit_after: 2 "
    "max_rows: 3 } }";
inline constexpr const char* kFuzzStep =
    "step { session: 's' tensor_ids: 0 rows { name: 't' keys: [1, 2] } }";

// Everything that a reader can see, but for the epoch. Empty if the session is not served.
inline std::string Observe(World& world) {
  static const auto pull = Parse<v1::ExchangeRequest>(
      "pull { session: 's' reply { accumulators: true all_tables: true } with_settings: true }");
  const auto pulled = world.Send(pull);
  if (!pulled->ok()) return "";
  pulled->header.mutable_pull()->mutable_snapshot()->clear_epoch();
  return pulled->header.ShortDebugString() +
         std::string(reinterpret_cast<const char*>(pulled->values.data()),
                     4 * pulled->values.size());
}

// A session with some history.
inline void Populate(World& world) {
  static const auto open = Parse<v1::ExchangeRequest>(kFuzzOpen);
  static const auto step = Parse<v1::ExchangeRequest>(kFuzzStep);
  world.Send(open);
  for (int i = 0; i < 2; ++i) {
    if (!world.Send(step, {1, 2, 3, 4, 5, 6})->ok()) std::abort();
  }
}

// Whatever was recovered must be safe to use.
inline void Exercise(World& world) {
  static const auto step = Parse<v1::ExchangeRequest>(kFuzzStep);
  Observe(world);
  world.Send(step, {1, 2, 3, 4, 5, 6});
  world.Pass(std::chrono::seconds(2));
}

// Overwrites and cuts a file, so that its checksums are tried too.
inline void Damage(Arbitrary& input, std::string& file) {
  for (int left = input.Byte() % 4; left > 0 && !file.empty(); --left) {
    const size_t place = input.ConsumeIntegralInRange<size_t>(0, file.size() - 1);
    input.ConsumeBool() ? file.resize(place) : void(file[place] = static_cast<char>(input.Byte()));
  }
}

}  // namespace gradserve
