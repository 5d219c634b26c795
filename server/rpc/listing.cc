#include "server/rpc/listing.h"

#include "server/rpc/unary_call.h"

namespace gradserve {

v1::ListResponse ListSessions(Backend backend, const std::string& after, size_t count, bool watch,
                              const std::function<bool()>& cancelled) {
  v1::ListResponse listing;
  const std::vector<std::string> names = backend.registry.Names(after, count);
  for (const std::string& name : names) {
    v1::ExchangeRequest describe;
    describe.mutable_describe()->set_session(name);
    describe.mutable_describe()->set_brief(true);
    describe.mutable_describe()->set_watch(watch);
    auto reply = CallAndWait(backend, std::move(describe), cancelled);
    if (reply.ok()) listing.add_sessions()->Swap(reply->header.mutable_describe()->mutable_info());
  }
  if (names.size() == count) listing.set_next_page_token(names.back());
  v1::ServerInfo& server = *listing.mutable_server();
  server.set_version(GRADSERVE_VERSION);
  server.set_uptime(std::chrono::duration<double>(Clock::now() - backend.started).count());
  server.set_memory_used(backend.memory.used());
  server.set_memory_limit(backend.memory.limit());
  server.set_streams(backend.gate.streams());
  return listing;
}

}  // namespace gradserve
