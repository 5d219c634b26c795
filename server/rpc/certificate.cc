#include "server/rpc/certificate.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <memory>

#include "proto/wire/random_id.h"

namespace gradserve {
namespace {

template <auto Free, typename Object>
auto Own(Object* object) {
  return std::unique_ptr<Object, decltype([](Object* owned) { Free(owned); })>(object);
}

auto Reader(const std::string& text) {
  return Own<BIO_free>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

auto NextCertificate(BIO* reader) {
  return Own<X509_free>(PEM_read_bio_X509(reader, nullptr, nullptr, nullptr));
}

auto ParseKey(const std::string& pem) {
  // An empty passphrase, so that an encrypted key fails and does not ask at the terminal.
  return Own<EVP_PKEY_free>(
      PEM_read_bio_PrivateKey(Reader(pem).get(), nullptr, nullptr, const_cast<char*>("")));
}

std::string Written(const auto& write) {
  const auto memory = Own<BIO_free>(BIO_new(BIO_s_mem()));
  write(memory.get());
  char* text = nullptr;
  const long size = BIO_get_mem_data(memory.get(), &text);
  return size > 0 ? std::string(text, size) : "";
}

std::string PemOf(X509* certificate) {
  return Written([&](BIO* out) { PEM_write_bio_X509(out, certificate); });
}

std::string PemOf(EVP_PKEY* key) {
  return Written(
      [&](BIO* out) { PEM_write_bio_PrivateKey(out, key, nullptr, nullptr, 0, nullptr, nullptr); });
}

}  // namespace

absl::StatusOr<std::string> MakeKeyAndCertificate() {
  constexpr long kDay = 86'400;
  const auto key = Own<EVP_PKEY_free>(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const auto certificate = Own<X509_free>(X509_new());
  X509* const x = certificate.get();
  const std::string names =
      std::string("DNS:") + kCertificateName + ",DNS:localhost,IP:127.0.0.1,IP:::1";
  const auto extension = Own<X509_EXTENSION_free>(
      X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, names.c_str()));
  const bool made =
      key && x != nullptr && extension && X509_set_version(x, X509_VERSION_3) &&
      ASN1_INTEGER_set_uint64(X509_get_serialNumber(x), RandomId()) &&
      X509_gmtime_adj(X509_getm_notBefore(x), -kDay) &&  // A client's clock may be behind.
      X509_gmtime_adj(X509_getm_notAfter(x), 20 * 365 * kDay) &&
      X509_NAME_add_entry_by_txt(X509_get_subject_name(x), "CN", MBSTRING_ASC,
                                 reinterpret_cast<const unsigned char*>(kCertificateName), -1, -1,
                                 0) &&
      X509_set_issuer_name(x, X509_get_subject_name(x)) && X509_set_pubkey(x, key.get()) &&
      X509_add_ext(x, extension.get(), -1) && X509_sign(x, key.get(), EVP_sha256());
  if (!made) return absl::InternalError("OpenSSL could not make a certificate");
  return PemOf(key.get()) + PemOf(x);
}

std::string CertificatesIn(const std::string& pem) {
  const auto reader = Reader(pem);
  std::string chain;
  while (const auto certificate = NextCertificate(reader.get())) chain += PemOf(certificate.get());
  return chain;
}

std::string KeyIn(const std::string& pem) {
  const auto key = ParseKey(pem);
  return key ? PemOf(key.get()) : "";
}

bool KeyMatches(const std::string& key, const std::string& chain) {
  const auto parsed = ParseKey(key);
  const auto first = NextCertificate(Reader(chain).get());
  return parsed && first && X509_check_private_key(first.get(), parsed.get()) == 1;
}

std::string RootOf(const std::string& chain) {
  const std::string last = chain.substr(chain.rfind("-----BEGIN"));
  return X509_self_signed(NextCertificate(Reader(last).get()).get(), /*verify_signature=*/1) == 1
             ? last
             : "";
}

}  // namespace gradserve
