#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace troupe {

// The name in every job's certificate. Peers trust the certificate itself, not a host name.
inline constexpr std::string_view kCertificateName = "troupe";

// A job's secrets. Never log them or pass them in argv.
struct Credentials {
  std::string token;
  std::string certificate_pem;
  std::string private_key_pem;
};

// A random token and a self-signed certificate.
Credentials NewCredentials();

std::string RandomBytes(size_t count);

// HMAC-SHA256, which proves the token on a connection that is not encrypted.
inline constexpr size_t kSignatureBytes = 32;
std::string Sign(std::string_view token, std::string_view message);

// Compares in constant time.
bool SameSecret(std::string_view a, std::string_view b);

}  // namespace troupe
