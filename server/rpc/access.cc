#include "server/rpc/access.h"

#include <grpcpp/security/auth_metadata_processor.h>

#include "proto/wire/calls.h"

namespace gradserve {
namespace {

std::string_view Header(const std::multimap<grpc::string_ref, grpc::string_ref>& metadata,
                        const char* name) {
  const auto found = metadata.find(name);
  return found != metadata.end() ? std::string_view(found->second.data(), found->second.size())
                                 : "";
}

class TokenCheck final : public grpc::AuthMetadataProcessor {
 public:
  explicit TokenCheck(const Protection& protection) : protection_(protection) {}

  bool IsBlocking() const override { return false; }

  grpc::Status Process(const InputMetadata& metadata, grpc::AuthContext* /*context*/,
                       OutputMetadata* /*consumed*/, OutputMetadata* /*response*/) override {
    const std::string_view method = Header(metadata, ":path");
    const std::string_view given = Header(metadata, "authorization");
    if (method == "/grpc.health.v1.Health/Check" || method == "/grpc.health.v1.Health/Watch" ||
        protection_.OfHeader(given) != Access::kNone) {
      return grpc::Status::OK;
    }
    return {grpc::UNAUTHENTICATED,
            given.empty() ? "the call has no token; expected the header authorization: Bearer TOKEN"
                          : "the server does not accept this token"};
  }

 private:
  const Protection& protection_;
};

bool OnlyReads(const v1::ExchangeRequest& request) {
  const v1::OpenRequest& open = request.open();
  const bool joins = open.role() == v1::ROLE_READER && !MayCreate(open);
  return (request.has_pull() || request.has_describe() || joins) && request.total_bytes() == 0;
}

}  // namespace

std::shared_ptr<grpc::ServerCredentials> ServerCredentialsFor(const Protection& protection) {
  if (!protection.on()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      protection.client_authority.empty()
          ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
          : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = protection.client_authority;
  options.pem_key_cert_pairs = {{protection.key, protection.chain}};
  auto credentials = grpc::SslServerCredentials(options);
  credentials->SetAuthMetadataProcessor(std::make_shared<TokenCheck>(protection));
  return credentials;
}

Access AccessOf(const Protection& protection, const grpc::ServerContext& context) {
  return protection.on() ? protection.OfHeader(Header(context.client_metadata(), "authorization"))
                         : Access::kFull;
}

absl::Status Permit(Access access, const v1::ExchangeRequest& request) {
  if (access == Access::kFull || OnlyReads(request)) return absl::OkStatus();
  return absl::PermissionDeniedError(
      "the read-only token can only list, describe, pull, and join as a reader");
}

}  // namespace gradserve
