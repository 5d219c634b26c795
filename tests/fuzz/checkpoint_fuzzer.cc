// Recovers from any checkpoint, which has good checksums unless it is damaged after.
#include <filesystem>

#include "tests/fuzz/arbitrary.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gradserve;
  Arbitrary input(data, size);
  World world(FuzzPool(), kFuzzMemory);
  Populate(world);
  const std::string path = world.files.PathEnding("checkpoint-1");
  {
    Checkpoint checkpoint = world.slot->session()->model().Save();
    checkpoint.image.mutable_log()->CopyFrom(
        CheckpointReader::Open(world.files, path)->image().log());
    input.Change(checkpoint.image);
    if (input.ConsumeBool()) checkpoint.tables.clear();
    if (input.ConsumeBool()) {
      const Payload more = world.Stage(input.Floats());
      more.Share({0, more.count()}, /*rounded=*/false, checkpoint.data);
    }
    SaveCheckpoint(world.files, std::filesystem::path(path).parent_path(), "partial",
                   "checkpoint-1", std::move(checkpoint))
        .IgnoreError();
  }
  Damage(input, world.files.Files()[path]->data);
  world.Restart();
  Exercise(world);
  return 0;
}
