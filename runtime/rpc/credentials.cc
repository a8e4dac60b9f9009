#include "runtime/rpc/credentials.h"

#include <openssl/crypto.h>
#include <openssl/ec.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include <memory>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"

namespace troupe {
namespace {

template <typename T>
std::unique_ptr<T, void (*)(T*)> Own(T* object, void (*release)(T*)) {
  CHECK(object != nullptr) << "OpenSSL is out of memory or lacks P-256";
  return {object, release};
}

template <typename Write>
std::string ToPem(Write write) {
  const auto buffer = Own(BIO_new(BIO_s_mem()), BIO_vfree);
  CHECK_EQ(write(buffer.get()), 1);
  char* data = nullptr;
  const size_t length = BIO_get_mem_data(buffer.get(), &data);
  return {data, length};
}

const unsigned char* Bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

}  // namespace

Credentials NewCredentials() {
  constexpr int64_t kYearSeconds = int64_t{365} * 24 * 3600;
  const auto key = Own(EVP_EC_gen("P-256"), EVP_PKEY_free);
  const auto certificate = Own(X509_new(), X509_free);
  X509* cert = certificate.get();
  X509_set_version(cert, X509_VERSION_3);
  ASN1_INTEGER_set(X509_get_serialNumber(cert), 1);
  // It dies with the job, so its dates need only outlast any error in a host's clock.
  X509_gmtime_adj(X509_getm_notBefore(cert), -kYearSeconds);
  X509_gmtime_adj(X509_getm_notAfter(cert), 10 * kYearSeconds);
  X509_NAME* name = X509_get_subject_name(cert);
  X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, Bytes(kCertificateName),
                             kCertificateName.size(), -1, 0);
  X509_set_issuer_name(cert, name);
  X509_set_pubkey(cert, key.get());
  CHECK_GT(X509_sign(cert, key.get(), EVP_sha256()), 0);
  return {.token = absl::BytesToHexString(RandomBytes(32)),
          .certificate_pem = ToPem([&](BIO* out) { return PEM_write_bio_X509(out, cert); }),
          .private_key_pem = ToPem([&](BIO* out) {
            return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          })};
}

std::string RandomBytes(size_t count) {
  std::string bytes(count, '\0');
  CHECK_EQ(RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()), count), 1);
  return bytes;
}

std::string Sign(std::string_view token, std::string_view message) {
  std::string signature(kSignatureBytes, '\0');
  CHECK(HMAC(EVP_sha256(), Bytes(token), token.size(), Bytes(message), message.size(),
             reinterpret_cast<unsigned char*>(signature.data()), nullptr) != nullptr);
  return signature;
}

bool SameSecret(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace troupe
