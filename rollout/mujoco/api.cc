#include "rollout/mujoco/api.h"

#include <dlfcn.h>

#include <csetjmp>

#include "absl/base/no_destructor.h"
#include "absl/log/absl_log.h"
#include "absl/strings/str_cat.h"

namespace troupe::mujoco {
namespace {

thread_local std::jmp_buf* escape = nullptr;

// MuJoCo's own handler would also write MUJOCO_LOG.TXT in the current folder.
void Report(const mjLogMessage* message) {
  if (message->level < mjLOG_WARNING) return;
  ABSL_LOG_EVERY_N_SEC(WARNING, 10) << "MuJoCo: " << message->subject;
  if (message->level != mjLOG_ERROR) return;
  ABSL_LOG_IF(FATAL, escape == nullptr) << "MuJoCo, outside Guarded: " << message->subject;
  std::longjmp(*escape, 1);
}

absl::Status OpenError() {
  return absl::FailedPreconditionError(
      absl::StrCat("cannot load MuJoCo: ", absl::NullSafeStringView(dlerror()),
                   "; install Troupe again, or put that library's folder on LD_LIBRARY_PATH"));
}

absl::StatusOr<Api> Open() {
  // The name holds the whole version, and so the layout of the structs that we were compiled with.
  void* library = dlopen(TROUPE_MUJOCO_LIBRARY, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return OpenError();
  Api api{};
#define TROUPE_FIND(name)                                                 \
  api.name = reinterpret_cast<decltype(api.name)>(dlsym(library, #name)); \
  if (api.name == nullptr) return OpenError();
  TROUPE_MUJOCO_FUNCTIONS(TROUPE_FIND)
#undef TROUPE_FIND
  api.mju_setLogHandler(Report);
  return api;
}

}  // namespace

absl::StatusOr<const Api*> OpenApi() {
  static const absl::NoDestructor<absl::StatusOr<Api>> kApi(Open());
  if (!kApi->ok()) return kApi->status();
  return &kApi->value();
}

bool Guarded(absl::FunctionRef<void()> calls) {
  std::jmp_buf here;
  if (setjmp(here) != 0) {
    escape = nullptr;
    return false;
  }
  escape = &here;
  calls();
  escape = nullptr;
  return true;
}

}  // namespace troupe::mujoco
