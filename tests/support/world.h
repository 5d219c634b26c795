// One session on a fake disk with a fake clock, driven as the registry drives it.
#pragma once

#include <spdlog/spdlog.h>

#include <optional>

#include "server/session/slot.h"
#include "tests/support/fake_disk.h"

namespace gradserve {

// What a caller has received so far.
struct Outcome final : Replier {
  void Begin(Reply reply) override { pending = std::move(reply); }
  void Progress(size_t /*floats*/) override {}
  void End(bool /*diverged*/) override {
    ++replies;
    header = pending.header;
    for (const Segment& part : std::exchange(pending, {}).data)
      values.insert(values.end(), part.values.begin(), part.values.end());
  }
  void Fail(const absl::Status& /*cause*/) override {
    pending = {};
    pending.header.mutable_error()->set_code(static_cast<int>(absl::StatusCode::kUnavailable));
    End(false);
  }

  bool ok() const { return replies == 1 && !header.has_error(); }
  absl::StatusCode code() const { return static_cast<absl::StatusCode>(header.error().code()); }

  int replies = 0;
  Reply pending;
  v1::ExchangeResponse header;
  std::vector<float> values;
};

class World {
 public:
  static constexpr std::chrono::seconds kLease{30};

  explicit World(ThreadPool& pool, size_t bytes = size_t{1} << 30) : memory(bytes), pool_(pool) {
    spdlog::set_level(spdlog::level::off);
    Restart();
  }
  ~World() { clock.Forget(); }

  Payload Stage(const std::vector<float>& values) {
    Payload payload(values.size(), memory.TryReserve(values.size() * sizeof(float)).value());
    payload.Append(std::as_bytes(std::span(values)));
    return payload;
  }

  std::shared_ptr<Outcome> Send(const v1::ExchangeRequest& request,
                                const std::vector<float>& values = {},
                                ConnectionId connection = kNoConnection) {
    return Send(Call{.request = request, .payload = Stage(values), .connection = connection});
  }

  std::shared_ptr<Outcome> Send(Call call) {
    auto outcome = std::make_shared<Outcome>();
    call.replier = outcome;
    if (const absl::Status status = slot->Handle(call, clock.Now()); !status.ok())
      call.Refuse(status);
    Advance();
    return outcome;
  }

  void Disconnect(ConnectionId connection) {
    slot->session()->Disconnect(connection);
    Advance();
  }

  // The session is woken only when it has asked to be.
  void Pass(Clock::duration time) {
    const Clock::time_point end = clock.Now() + time;
    while (wake_ && *wake_ <= end) {
      clock.RunUntil(std::max(*wake_, clock.Now()));
      Advance();
    }
    clock.RunUntil(end);
  }

  // As after kill -9: background work is lost, and so are the replies that had not been sent.
  void Restart() {
    clock.Forget();
    slot.emplace("s", Resources{memory, pool_, &store_, kLease});
    if (!store_.Scan().value_or(std::vector<std::string>{"s"}).empty()) slot->Recover();
    if (slot->session() != nullptr) slot->session()->StartLeases(clock.Now());
    Advance();
  }

  MemoryBudget memory;
  FakeFileSystem files;
  FakeScheduler clock;
  std::optional<Slot> slot;

 private:
  void Advance() {
    wake_ = slot->session() != nullptr ? slot->session()->Advance(clock.Now()) : std::nullopt;
  }

  ThreadPool& pool_;
  Store store_{{files, clock, clock}, "", memory};
  std::optional<Clock::time_point> wake_;
};

}  // namespace gradserve
