#pragma once

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "models/network/network.h"

namespace troupe {

// Says whether the LibTorch module is in `lib/`, beside the folder of this executable.
absl::Status FindLibTorchModule();

// Loads the module on first use and keeps it for good. The first call sets an environment variable,
// so no other thread should be reading the environment.
absl::StatusOr<void*> LibTorchSymbol(const char* name);

// Calls LibTorchSymbol. `spec` must be valid.
absl::StatusOr<std::unique_ptr<Network>> MakeLibTorchNetwork(const MlpSpec& spec, Stream* stream);

}  // namespace troupe
