// guest_driver CONFIG [LAUNCHER [ARGUMENT...]] makes a call to a TextGuest for each line of JSON on
// its input, and prints the outcome as a line of JSON. SIGUSR1 cancels.
#include <csignal>
#include <filesystem>
#include <iostream>

#include "runtime/base/status.h"
#include "runtime/config/config.h"
#include "runtime/data/json.h"
#include "runtime/python/text_guest.h"

namespace troupe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(ModelFiles, folder, revision)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(TextFacts, model, stop_tokens, train_prompts,
                                                  validation_prompts, fingerprint, data_revision,
                                                  notices)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Grade, reward, error, metrics, prompt, completion,
                                                  answer)

namespace {

std::atomic<bool> cancelled = false;

template <typename T>
Json Report(const absl::StatusOr<T>& result) {
  if (result.ok()) return {{"result", *result}};
  return {{"code", absl::StatusCodeToString(result.status().code())},
          {"message", result.status().message()}};
}

Json Answer(TextGuest& guest, const Json& request) {
  const std::string call = request.at("call");
  if (call == "find_model") return Report(guest.FindModel(request.at("with_weights")));
  if (call == "inspect") return Report(guest.Inspect());
  const Split split = request.at("split") == "train" ? Split::kTrain : Split::kValidation;
  const std::vector<int64_t> indices = request.at("indices");
  if (call == "prompts") return Report(guest.Prompts(split, indices));
  const std::vector<std::vector<int32_t>> tokens = request.at("tokens");
  std::vector<Attempt> attempts(indices.size());
  for (size_t i = 0; i < indices.size(); ++i) {
    attempts[i] = {indices[i], tokens[i], request.at("stopped"), request.at("keep_text")};
  }
  return Report(guest.Score(split, attempts));
}

int Run(const std::vector<std::string>& words) {
  const absl::StatusOr<LoadedConfig> loaded = LoadConfigFile(words.at(0));
  if (!loaded.ok()) {
    std::cerr << loaded.status() << '\n';
    return 2;
  }
  Pulse pulse;
  TextGuest::Options options = {.config = loaded->config, .pulse = &pulse, .cancelled = &cancelled};
  if (words.size() > 1) {
    options.launcher = {.script = words[1],
                        .arguments = {words.begin() + 2, words.end()},
                        .folder = std::filesystem::current_path(),
                        .repo_root = ""};
  }
  std::signal(SIGUSR1, [](int) { cancelled = true; });
  const std::unique_ptr<TextGuest> guest = TextGuest::Create(std::move(options));
  for (std::string line; std::getline(std::cin, line);) {
    Json answer = Answer(*guest, Json::parse(line));
    answer["beats"] = pulse.progress.exchange(0);
    cancelled = false;
    std::cout << DumpJson(answer) << '\n' << std::flush;
  }
  return 0;
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) { return troupe::Run({argv + 1, argv + argc}); }
