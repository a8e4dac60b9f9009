// troupe export, and an environment's policy as one file.

#include <csignal>
#include <iostream>

#include "absl/strings/ascii.h"
#include "rollout/envs/environments.h"
#include "runtime/config/budget.h"
#include "runtime/config/text.h"
#include "tools/export/description.h"
#include "tools/export/formats.h"
#include "tools/job/saved_policy.h"
#include "tools/troupe/verbs.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

absl::Status BadOutput(const ExportFlags& flags, std::string_view cause) {
  return absl::InvalidArgumentError(
      absl::StrCat("--output ", Printable(flags.output, 1024), ": ", cause));
}

absl::StatusOr<std::string> FormatOf(const ExportFlags& flags) {
  const std::string extension = absl::AsciiStrToLower(fs::path(flags.output).extension().string());
  if (extension != ".onnx" && extension != ".safetensors") {
    if (!flags.format.empty()) return flags.format;
    return BadOutput(flags,
                     "an environment's policy is one file; end its name in .onnx or .safetensors, "
                     "or give --format");
  }
  if (flags.format.empty() || flags.format == extension.substr(1)) return extension.substr(1);
  return BadOutput(flags, "--format is " + flags.format + "; make the two agree");
}

absl::StatusOr<fs::path> FindOutput(const ExportFlags& flags) {
  std::error_code error;
  fs::path file = fs::weakly_canonical(fs::absolute(flags.output, error), error);
  if (error || !file.has_filename() ||
      (fs::exists(file, error) && !fs::is_regular_file(file, error))) {
    return BadOutput(flags, "name a file, such as policy.onnx");
  }
  if (file.filename().string().starts_with(kShardPrefix) &&
      fs::exists(file.parent_path() / kManifestName, error)) {
    return BadOutput(flags, "that is a checkpoint's own name; choose another");
  }
  return file;
}

absl::Status ExportPolicy(const ExportFlags& flags) {
  if (flags.adapter || !flags.base_model.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat(flags.adapter ? "--adapter" : "--base-model",
                     " is for language models, and this run has environments; drop it"));
  }
  TROUPE_ASSIGN_OR_RETURN(const std::string format, FormatOf(flags));
  TROUPE_ASSIGN_OR_RETURN(const fs::path file, FindOutput(flags));
  TROUPE_ASSIGN_OR_RETURN(const SavedPolicy saved, ReadSavedPolicy("export", flags.source));
  TROUPE_ASSIGN_OR_RETURN(const LoadedConfig loaded, saved.training.Load());
  if (format == "onnx" && loaded.config.model().has_actor_module()) {
    return absl::InvalidArgumentError(
        "the actor is your own TorchScript module, which only PyTorch can convert to ONNX; export "
        "it as safetensors, load the tensors named module.* into your module, and call "
        "torch.onnx.export");
  }
  TROUPE_ASSIGN_OR_RETURN(const EnvironmentKind kind,
                          EnvironmentOf(loaded, saved.training.launcher));
  TROUPE_ASSIGN_OR_RETURN(const deploy::FrozenPolicy policy,
                          deploy::Freeze(loaded.config, kind.spaces, saved.weights));
  const std::string description = deploy::Describe(policy, loaded.config, saved.origin.manifest);

  constexpr auto kDurable = Store::Durability::kSurvivesPowerLoss;
  std::signal(SIGXFSZ, SIG_IGN);
  if (std::error_code error; !fs::create_directories(file.parent_path(), error) && error) {
    return BadOutput(flags, error.message() + "; name another place");
  }
  const std::unique_ptr<Store> store = OpenFolderStore(file.parent_path());
  const std::string name = file.filename();
  TROUPE_RETURN_IF_ERROR(store->Write(name,
                                      format == "onnx" ? deploy::AsOnnx(policy, description)
                                                       : deploy::AsSafetensors(policy, description),
                                      kDurable));
  TROUPE_RETURN_IF_ERROR(store->Write(name + ".json", description, kDurable));
  std::cout << "Exported iteration " << saved.origin.iteration() << " to " << file.string()
            << "\nIts inputs and outputs are described in " << file.string() << ".json\n";
  return absl::OkStatus();
}

}  // namespace

absl::Status Export(ExportFlags flags) {
  if (flags.checkpoint) {
    TROUPE_ASSIGN_OR_RETURN(const std::vector<std::string> chosen,
                            ChooseCheckpoints(flags.source, "--checkpoint", {*flags.checkpoint}));
    if (chosen.size() > 1) {
      return absl::InvalidArgumentError("--checkpoint all: an export is of one; name it");
    }
    flags.source = chosen[0];
  }
  TROUPE_ASSIGN_OR_RETURN(const Training training, ReadTraining("export", flags.source));
  // Only the checkpoint's own config need load.
  const absl::StatusOr<LoadedConfig> loaded = training.Load();
  if (loaded.ok() && !TrainsLanguageModel(loaded->config)) return ExportPolicy(flags);
  if (flags.format != "onnx") return ExportModel(flags);
  TROUPE_RETURN_IF_ERROR(loaded.status());
  return absl::InvalidArgumentError(
      "--format onnx is for an environment's policy; a language model is exported as safetensors, "
      "in a folder that Hugging Face's Optimum can convert");
}

}  // namespace troupe
