// Linked into every program of a sanitizer build. The libraries that Troupe uses are not
// instrumented, and these settings keep that from causing false reports.

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizers look for these names.
#pragma GCC visibility push(default)
extern "C" {

// Protobuf's headers mark a repeated field's spare capacity, and its library then grows the field
// without moving the mark.
const char* __asan_default_options() { return "detect_container_overflow=0"; }

// gRPC's threads can outlive OpenSSL's clean-up at exit, with TLS state still in hand.
const char* __lsan_default_suppressions() { return "leak:libcrypto.so"; }

// ThreadSanitizer cannot see the locks inside those libraries.
const char* __tsan_default_options() { return "ignore_noninstrumented_modules=1"; }

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier)

#ifdef __SANITIZE_THREAD__
#include "absl/synchronization/mutex.h"

// Under ThreadSanitizer, Abseil's header expects this from a library that was built without it.
void absl::Mutex::Dtor() {}
#endif
