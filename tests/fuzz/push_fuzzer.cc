// Any requests, cut into any chunks. A refusal changes nothing, no NaN is ever stored, and a
// restart gives the same state.
#include "proto/wire/status.h"
#include "server/session/assembler.h"
#include "tests/fuzz/arbitrary.h"

namespace gradserve {
namespace {

const std::array kStarts = {
    Parse<v1::ExchangeRequest>(kFuzzStep),
    Parse<v1::ExchangeRequest>(kFuzzOpen),
    Parse<v1::ExchangeRequest>("step { session: 's' identity { worker: 'a' sequence: 1 } }"),
    Parse<v1::ExchangeRequest>("edit { session: 's' }"),
    Parse<v1::ExchangeRequest>(kFuzzOpen +
                               std::string(" shard { index: 1 count: 2 incarnation: 1 }")),
    Parse<v1::ExchangeRequest>("edit { session: 's' set { mode { sync { workers: 1 } } } }"),
    Parse<v1::ExchangeRequest>("edit { session: 's' records { table: 't' rows: 1 } }"),
    Parse<v1::ExchangeRequest>("pull { session: 's' reply { lookups { name: 't' keys: 1 } } }"),
    Parse<v1::ExchangeRequest>("checkpoint { session: 's' tag: 'a' }"),
    Parse<v1::ExchangeRequest>("restore { session: 's' tag: 'a' }")};

const auto kPull = Parse<v1::ExchangeRequest>("pull { session: 's' }");

// As a stream does.
absl::Status Assemble(Arbitrary& input, MemoryBudget& memory, Call& call) {
  const std::vector<float> values = input.Floats();
  std::span<const std::byte> left = std::as_bytes(std::span(values));
  call.request.set_total_bytes(input.Byte() < 240 ? left.size() : input.Integer());
  GS_RETURN_IF_ERROR(CheckHeader(call.request, memory));
  GS_ASSIGN_OR_RETURN(Reservation room, memory.Reserve(call.request.total_bytes()));
  call.payload = Payload(call.request.total_bytes() / sizeof(float), std::move(room));
  v1::ExchangeRequest chunk;
  do {
    const auto data =
        left.first(left.size() - input.ConsumeIntegralInRange<size_t>(0, left.size()));
    const size_t split = input.ConsumeIntegralInRange<size_t>(0, data.size());
    chunk.set_offset(input.Byte() < 240 ? call.payload.received_bytes() : input.Integer());
    if (input.Byte() >= 224) {
      v1::Packing& packing = *chunk.add_packing();
      packing.set_encoding(static_cast<v1::Encoding>(input.Byte() % 5));
      packing.set_count(input.Integer());
    }
    left = left.subspan(data.size());
    chunk.set_more(left.empty() == (input.Byte() >= 240));
    GS_RETURN_IF_ERROR(
        AppendChunk(chunk, std::array{data.first(split), data.subspan(split)}, call.payload));
  } while (chunk.more());
  return absl::OkStatus();
}

void Run(Arbitrary& input) {
  World world(FuzzPool(), kFuzzMemory);
  Populate(world);
  for (int left = 8; left > 0 && input.remaining_bytes() > 0; --left) {
    Call call{kStarts[input.Byte() % kStarts.size()]};
    input.Change(call.request);
    if (call.session() != "s") continue;  // The registry would take it elsewhere.
    call.fault = Assemble(input, world.memory, call);
    const std::string before = Observe(world);
    const bool alone =
        world.slot->session() != nullptr && !world.slot->session()->model().mode().has_sync();
    const auto outcome = world.Send(std::move(call));
    if (alone && outcome->header.has_error() && Observe(world) != before) std::abort();
    if (!WithinBound(world.Send(kPull)->values)) std::abort();
    world.Pass(std::chrono::seconds(input.Byte() % 2));
  }
  Session* session = world.slot->session();
  if (session == nullptr || !session->Flush().ok()) return;
  const std::string last = Observe(world);
  world.Restart();
  if (Observe(world) != last) std::abort();
}

}  // namespace
}  // namespace gradserve

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gradserve::Arbitrary input(data, size);
  gradserve::Run(input);
  return 0;
}
