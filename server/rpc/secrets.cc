#include "server/rpc/secrets.h"

#include <fcntl.h>
#include <openssl/rand.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "proto/wire/credentials.h"
#include "proto/wire/posix.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"
#include "server/rpc/certificate.h"

namespace gradserve {
namespace {

// Starts a file whose token must not outlive the operator's choice of it.
constexpr const char* kGivenMark = "# The operator gave this token.\n";

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

// For its owner alone, and whole or not at all.
absl::Status WriteSecret(const std::string& directory, const std::string& name,
                         const std::string& text) {
  const std::string path = directory + "/" + name;
  if (ReadSecretFile(path).value_or("") == text) return absl::OkStatus();
  GS_RETURN_IF_ERROR(MakePrivateDirectory(directory));
  const std::string scratch = path + ".partial";
  unlink(scratch.c_str());
  GS_ASSIGN_OR_RETURN(const Descriptor file,
                      Descriptor::Open(scratch, O_WRONLY | O_CREAT | O_EXCL, 0600));
  GS_RETURN_IF_ERROR(file.Write(0, std::array{std::as_bytes(std::span(text))}));
  return file.Replace(path);
}

// Empty if neither is given.
absl::StatusOr<std::string> GivenToken(std::string token, const std::string& file,
                                       const std::string& variable) {
  if (token.empty() && file.empty()) return token;
  if (!file.empty()) {
    GS_ASSIGN_OR_RETURN(token, ReadSecretFile(file));
  }
  absl::StripAsciiWhitespace(&token);
  GS_RETURN_IF_ERROR(CheckToken(token, file.empty() ? variable : Quote(file)));
  return token;
}

absl::StatusOr<std::string> OwnToken(const std::string& path) {
  if (Exists(path) && !ReadSecretFile(path).value_or("").starts_with(kGivenMark)) {
    GS_ASSIGN_OR_RETURN(const Credentials kept, Credentials::Read(path));
    GS_RETURN_IF_ERROR(CheckToken(kept.token, Quote(path)));
    return kept.token;
  }
  std::string bytes(32, 0);
  if (RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()), static_cast<int>(bytes.size())) !=
      1) {
    return absl::InternalError("OpenSSL could not make a token");
  }
  return absl::BytesToHexString(bytes);
}

absl::Status LoadTls(const SecretSources& sources, const std::string& directory,
                     Protection& protection) {
  std::string chain_file = sources.certificate_file;
  if (chain_file.empty()) {
    chain_file = directory + "/server.pem";
    if (!Exists(chain_file)) {
      GS_ASSIGN_OR_RETURN(const std::string made, MakeKeyAndCertificate());
      GS_RETURN_IF_ERROR(WriteSecret(directory, "server.pem", made));
    }
  }
  const std::string key_file = sources.key_file.empty() ? chain_file : sources.key_file;
  GS_ASSIGN_OR_RETURN(const std::string chain, ReadSecretFile(chain_file));
  GS_ASSIGN_OR_RETURN(const std::string key, ReadSecretFile(key_file));
  protection.chain = CertificatesIn(chain);
  protection.key = KeyIn(key);
  if (!KeyMatches(protection.key, protection.chain)) {
    return absl::InvalidArgumentError("expected a PEM certificate in " + Quote(chain_file) +
                                      ", and its key, with no passphrase, in " + Quote(key_file));
  }
  if (sources.client_authority_file.empty()) return absl::OkStatus();
  GS_ASSIGN_OR_RETURN(const std::string authority, ReadSecretFile(sources.client_authority_file));
  protection.client_authority = CertificatesIn(authority);
  if (!protection.client_authority.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError("expected a PEM certificate in " +
                                    Quote(sources.client_authority_file));
}

}  // namespace

absl::StatusOr<Protection> LoadSecrets(const SecretSources& sources,
                                       const std::string& data_directory) {
  const std::string& directory = sources.directory.empty() ? data_directory : sources.directory;
  Protection protection;
  GS_ASSIGN_OR_RETURN(protection.token,
                      GivenToken(sources.token, sources.token_file, "GRADSERVE_TOKEN"));
  GS_ASSIGN_OR_RETURN(protection.read_only_token,
                      GivenToken(sources.read_only_token, sources.read_only_token_file,
                                 "GRADSERVE_READ_ONLY_TOKEN"));
  const bool makes_some = protection.token.empty() || sources.certificate_file.empty();
  if (makes_some && directory.empty())
    return absl::InvalidArgumentError("expected a --data-dir to keep the credentials in");
  const std::string mark = protection.token.empty() ? "" : kGivenMark;
  if (protection.token.empty()) {
    GS_ASSIGN_OR_RETURN(protection.token, OwnToken(directory + "/credentials"));
  }
  if (protection.token == protection.read_only_token)
    return absl::InvalidArgumentError("the read-only token must differ from the other");
  GS_RETURN_IF_ERROR(LoadTls(sources, directory, protection));
  if (!makes_some) return protection;

  Credentials credentials{protection.token,
                          sources.certificate_file.empty() ? kCertificateName : "",
                          RootOf(protection.chain)};
  GS_RETURN_IF_ERROR(WriteSecret(directory, "credentials", mark + credentials.Text()));
  spdlog::info("clients need a copy of {}, named by GRADSERVE_CREDENTIALS",
               Quote(directory + "/credentials"));
  if (credentials.trusted.empty())
    spdlog::info(
        "unless clients' systems trust the certificate's authority, append its certificate to that "
        "file");
  credentials.token = protection.read_only_token;
  if (credentials.token.empty()) unlink((directory + "/credentials-read-only").c_str());
  if (!credentials.token.empty())
    GS_RETURN_IF_ERROR(WriteSecret(directory, "credentials-read-only", credentials.Text()));
  return protection;
}

}  // namespace gradserve
