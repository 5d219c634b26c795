#include "server/monitor/http_server.h"

#include <gnutls/gnutls.h>
#include <microhttpd.h>
#include <netdb.h>

#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "proto/wire/credentials.h"
#include "proto/wire/json.h"
#include "proto/wire/text.h"
#include "server/monitor/metrics.h"
#include "server/monitor/page_files.h"

namespace gradserve {
namespace {

constexpr size_t kSessionsAPage = 50;

struct Answer {
  unsigned status;
  std::string body;
  const char* type = "text/plain; charset=utf-8";
};

std::string Given(MHD_Connection* connection, MHD_ValueKind kind, const char* name) {
  const char* value = MHD_lookup_connection_value(connection, kind, name);
  return value != nullptr ? value : "";
}

// A browser can only ask for a password, so the token may be one, under any user name.
bool HasToken(const Protection& protection, MHD_Connection* connection) {
  const std::string header = Given(connection, MHD_HEADER_KIND, "Authorization");
  std::string login;
  const bool basic = absl::StartsWithIgnoreCase(header, "Basic ") &&
                     absl::Base64Unescape(header.substr(6), &login);
  return (basic ? protection.OfToken(login.substr(login.find(':') + 1))
                : protection.OfHeader(header)) != Access::kNone;
}

bool HasSignedCertificate(MHD_Connection* connection) {
  const MHD_ConnectionInfo* info =
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION);
  unsigned problems = 0;
  return info != nullptr &&
         gnutls_certificate_verify_peers2(static_cast<gnutls_session_t>(info->tls_session),
                                          &problems) == 0 &&
         problems == 0;
}

Answer Route(const HttpServer::Source& source, MHD_Connection* connection, std::string_view method,
             std::string_view path) {
  const Protection& protection = source.protection;
  if (!protection.client_authority.empty() && !HasSignedCertificate(connection)) {
    return {MHD_HTTP_FORBIDDEN, "This server needs a client certificate.\n"};
  }
  if (!HasToken(protection, connection))
    return {MHD_HTTP_UNAUTHORIZED, "Give the server's token as the password.\n"};
  // Otherwise any web page could point a name of its own at loopback, and read this one.
  if (source.loopback_only && !IsLoopback(Given(connection, MHD_HEADER_KIND, "Host"))) {
    return {MHD_HTTP_FORBIDDEN, "Without a token, this server answers only to localhost.\n"};
  }
  if (method != "GET" && method != "HEAD")
    return {MHD_HTTP_METHOD_NOT_ALLOWED, "This server only shows things.\n"};
  if (path == "/") return {MHD_HTTP_OK, kPageHtml, "text/html; charset=utf-8"};
  if (path == "/page.js") return {MHD_HTTP_OK, kPageScript, "text/javascript; charset=utf-8"};
  if (path == "/page.css") return {MHD_HTTP_OK, kPageStyle, "text/css; charset=utf-8"};
  if (path == "/metrics")
    return {MHD_HTTP_OK, MetricsText(source.list("", SIZE_MAX)),
            "text/plain; version=0.0.4; charset=utf-8"};
  if (path != "/status.json") return {MHD_HTTP_NOT_FOUND, "There is only / and /metrics.\n"};
  return {MHD_HTTP_OK,
          Json(source.list(Given(connection, MHD_GET_ARGUMENT_KIND, "after"), kSessionsAPage)),
          "application/json"};
}

MHD_Result Handle(void* source, MHD_Connection* connection, const char* path, const char* method,
                  const char* /*version*/, const char* /*body*/, size_t* /*body_size*/,
                  void** state) {
  // An answer to the first call, which has only the headers, would close the connection.
  if (std::exchange(*state, source) == nullptr && method == std::string_view("GET")) return MHD_YES;
  Answer answer = Route(*static_cast<HttpServer::Source*>(source), connection, method, path);
  MHD_Response* response = MHD_create_response_from_buffer(answer.body.size(), answer.body.data(),
                                                           MHD_RESPMEM_MUST_COPY);
  if (response == nullptr) return MHD_NO;
  MHD_add_response_header(response, "Content-Type", answer.type);
  MHD_add_response_header(response, "Cache-Control", "no-store");
  MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
  MHD_add_response_header(response, "Content-Security-Policy",
                          "default-src 'self'; img-src data:; frame-ancestors 'none'");
  if (answer.status == MHD_HTTP_UNAUTHORIZED)
    MHD_add_response_header(response, "WWW-Authenticate", "Basic realm=\"gradserve\"");
  if (answer.status == MHD_HTTP_METHOD_NOT_ALLOWED)
    MHD_add_response_header(response, "Allow", "GET, HEAD");
  const MHD_Result queued = MHD_queue_response(connection, answer.status, response);
  MHD_destroy_response(response);
  return queued;
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& host, int port,
                                                              Source source) {
  const absl::Status failure = absl::UnavailableError(
      absl::StrCat("cannot serve HTTP on ", Quote(absl::StrCat(host, ":", port)),
                   "; check that the port is free and the host is this machine"));
  const std::string bare(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(bare.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) return failure;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, freeaddrinfo);

  std::unique_ptr<HttpServer> server(new HttpServer(std::move(source)));
  const Protection& protection = server->source_.protection;
  unsigned flags =
      MHD_USE_AUTO_INTERNAL_THREAD | (address->ai_family == AF_INET6 ? MHD_USE_DUAL_STACK : 0);
  std::vector<MHD_OptionItem> options = {{MHD_OPTION_SOCK_ADDR, 0, address->ai_addr},
                                         {MHD_OPTION_CONNECTION_LIMIT, 256},
                                         {MHD_OPTION_PER_IP_CONNECTION_LIMIT, 64},
                                         {MHD_OPTION_CONNECTION_TIMEOUT, 30}};
  const auto add_pem = [&](MHD_OPTION option, const std::string& pem) {
    if (!pem.empty()) options.push_back({option, 0, const_cast<char*>(pem.c_str())});
  };
  if (protection.on()) flags |= MHD_USE_TLS;
  add_pem(MHD_OPTION_HTTPS_MEM_KEY, protection.key);
  add_pem(MHD_OPTION_HTTPS_MEM_CERT, protection.chain);
  add_pem(MHD_OPTION_HTTPS_MEM_TRUST, protection.client_authority);
  options.push_back({MHD_OPTION_END});
  server->daemon_ = MHD_start_daemon(flags, port, nullptr, nullptr, Handle, &server->source_,
                                     MHD_OPTION_ARRAY, options.data(), MHD_OPTION_END);
  if (server->daemon_ == nullptr) return failure;
  return server;
}

HttpServer::~HttpServer() {
  if (daemon_ != nullptr) MHD_stop_daemon(daemon_);
}

int HttpServer::port() const {
  return MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_BIND_PORT)->port;
}

}  // namespace gradserve
