#include "server/rpc/stream_host.h"

#include <spdlog/spdlog.h>

#include <algorithm>

namespace gradserve {
namespace {

// How long a stream may hold memory without progress while others wait for it.
constexpr Clock::duration kStallWhileStarved = std::chrono::seconds(5);
constexpr Clock::duration kKeepSparePages = std::chrono::seconds(30);

}  // namespace

void StreamHost::Start() {
  loop_.Start([this] { Tick(); });
  loop_.Post([this] { Accept(); });
}

void StreamHost::Drain() {
  loop_.Post([this] {
    draining_ = true;
    Tick();
  });
}

void StreamHost::Accept() {
  accepting_ =
      std::make_shared<Stream>(backend_, loop_, [this](Stream* stream) { OnClosed(stream); });
  service_.RequestExchange(&accepting_->context(), &accepting_->rpc(), loop_.queue(),
                           &on_accepted_);
}

void StreamHost::OnAccepted(bool ok) {
  if (!ok) {  // The server is shutting down.
    accepting_.reset();
    return OnClosed(nullptr);
  }
  streams_.emplace(accepting_.get(), accepting_);
  accepting_->Start(backend_.gate.Enter());
  Accept();
}

void StreamHost::OnClosed(Stream* stream) {
  if (streams_.erase(stream) != 0) backend_.gate.Leave();
  if (!accepting_ && streams_.empty()) all_closed_.set_value();
}

void StreamHost::Tick() {
  const Clock::time_point now = Clock::now();
  const bool starved = backend_.memory.starved();
  const Clock::duration stall_limit =
      starved ? std::min(backend_.patience / 2, kStallWhileStarved) : backend_.patience;
  Stream* oldest_reader = nullptr;
  Clock::time_point oldest = now - stall_limit;
  for (const auto& [stream, owner] : streams_) {
    if (draining_) stream->DismissIfIdle();
    stream->ExpirePush(now, stall_limit, starved);
    if (const auto since = stream->unread_since(); since && *since < oldest) {
      oldest = *since;
      oldest_reader = stream;
    }
  }
  if (starved && oldest_reader != nullptr) {
    spdlog::warn("memory is short: cancelled a reply that {} stopped reading",
                 oldest_reader->context().peer());
    oldest_reader->Cancel();
  }
  backend_.memory.pages().Trim(kKeepSparePages, backend_.memory.limit() - backend_.memory.used());
}

}  // namespace gradserve
