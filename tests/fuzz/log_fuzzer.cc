// Recovers from a log with any records, which have good checksums unless they are damaged after.
#include <filesystem>

#include "tests/fuzz/arbitrary.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gradserve;
  static const std::array starts = {
      storage::Record(),
      Parse<storage::Record>("step { tensor_ids: 0 rows { name: 't' keys: 1 } }"),
      Parse<storage::Record>("edit { add { name: 'b' shape: 1 } }")};
  Arbitrary input(data, size);
  World world(FuzzPool(), kFuzzMemory);
  Populate(world);
  const std::string directory =
      std::filesystem::path(world.files.PathEnding("log-1")).parent_path();
  const auto start =
      CheckpointReader::Open(world.files, directory + "/checkpoint-1")->image().log();
  Log log = Log::Replay(world.files, directory, start, world.memory, [](const auto&...) {
              return absl::OkStatus();
            }).value();
  for (int left = input.Byte() % 6; left > 0; --left) {
    storage::Record record = starts[input.Byte() % starts.size()];
    input.Change(record);
    log.Append(record, world.Stage(input.Floats())).IgnoreError();
    if (input.Byte() > 250) log.Roll();
  }
  for (const char* name : {"/log-1", "/log-0"})
    Damage(input, world.files.Files()[directory + name]->data);
  world.Restart();
  Exercise(world);
  return 0;
}
