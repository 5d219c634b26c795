// Accepts Exchange streams onto one loop, owns them, and ends those that stall. The server calls
// its public methods from its own thread, and the rest runs on the loop.
#pragma once

#include <future>
#include <memory>
#include <unordered_map>

#include "server/rpc/event_loop.h"
#include "server/rpc/stream.h"
#include "server/rpc/unary_service.h"

namespace gradserve {

class StreamHost {
 public:
  StreamHost(Backend backend, UnaryService& service,
             std::unique_ptr<grpc::ServerCompletionQueue> queue)
      : backend_(backend), service_(service), loop_(std::move(queue)) {}

  // Call once the server has started.
  void Start();
  // From now on, ends each stream once it is between requests.
  void Drain();
  // Call while the server shuts down.
  void AwaitClosed() { all_closed_.get_future().wait(); }
  // Call once it has.
  void Stop() { loop_.Stop(); }

 private:
  void Accept();
  void OnAccepted(bool ok);
  void OnClosed(Stream* stream);
  void Tick();

  const Backend backend_;
  UnaryService& service_;
  EventLoop loop_;
  // The rest belongs to the loop.
  EventLoop::Handler on_accepted_ = [this](bool ok) { OnAccepted(ok); };
  std::shared_ptr<Stream> accepting_;
  std::unordered_map<Stream*, std::shared_ptr<Stream>> streams_;
  bool draining_ = false;
  std::promise<void> all_closed_;
};

}  // namespace gradserve
