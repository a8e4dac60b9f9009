#include "models/language/weight_files.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "models/language/json_file.h"
#include "runtime/base/status.h"

namespace troupe::language {
namespace {

constexpr std::string_view kFetchAgain = ". Download or copy the model again";

struct Entry {
  std::string path;
  std::string type;
  std::vector<int64_t> shape;
  uint64_t offset;
  uint64_t bytes;
};
using Entries = std::map<std::string, Entry>;

template <typename... Parts>
absl::Status Refuse(const std::string& path, const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(path, ": ", parts...));
}

bool Exists(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(path, error);
}

absl::StatusOr<std::set<std::string>> ListFiles(const std::string& folder) {
  const std::string single = folder + "/model.safetensors";
  if (Exists(single)) return std::set{single};
  if (Exists(single + ".index.json")) {
    return ReadJsonFile(single + ".index.json", [&](const Json& index) {
      std::set<std::string> paths;
      for (const Json& shard : index.at("weight_map")) {
        const auto name = shard.get<std::string>();
        if (name.find('/') != std::string::npos) {
          throw std::invalid_argument(absl::StrCat("the shard ", name, " is in another folder"));
        }
        paths.insert(absl::StrCat(folder, "/", name));
      }
      return paths;
    });
  }
  if (Exists(folder + "/pytorch_model.bin") || Exists(folder + "/pytorch_model.bin.index.json")) {
    return Refuse(folder,
                  "its weights are in pytorch_model.bin, which Troupe does not read. Load the "
                  "model in transformers and call save_pretrained, which writes safetensors");
  }
  return Refuse(folder,
                "it has no model.safetensors or model.safetensors.index.json. Add the weights, or "
                "set model.initialize = \"random\"");
}

absl::Status ReadHeader(const std::string& path, Entries& entries) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  if (error) return Refuse(path, error.message(), kFetchAgain);
  std::ifstream file(path, std::ios::binary);
  if (!file) return Refuse(path, "it cannot be read. Check its permissions");
  uint64_t length = 0;
  if (!file.read(reinterpret_cast<char*>(&length), sizeof length) || length > kMaxJsonBytes ||
      length > size - sizeof length) {
    return Refuse(path, "it is truncated, or is no safetensors file (a Git LFS pointer, perhaps)",
                  kFetchAgain);
  }
  std::string text(length, '\0');
  file.read(text.data(), length);
  const uint64_t start = sizeof length + length;
  const absl::StatusOr<bool> read = ReadJson(text, [&](const Json& header) {
    for (const auto& [name, tensor] : header.items()) {
      if (name == "__metadata__") continue;
      const uint64_t begin = IntegerOf(tensor.at("data_offsets").at(0));
      const uint64_t end = IntegerOf(tensor.at("data_offsets").at(1));
      if (begin > end || end > size - start) {
        throw std::invalid_argument(absl::StrCat("it is truncated, and lacks part of ", name));
      }
      Entry entry = {path, tensor.at("dtype").get<std::string>(), {}, start + begin, end - begin};
      for (const Json& extent : tensor.at("shape")) entry.shape.push_back(IntegerOf(extent));
      entries.insert_or_assign(name, std::move(entry));
    }
    return true;
  });
  return read.ok() ? absl::OkStatus() : Refuse(path, read.status().message(), kFetchAgain);
}

absl::StatusOr<StoredTensor> Fit(const Entry& entry, const Parameter& parameter) {
  using Type = StoredTensor::Type;
  if (entry.type != "F32" && entry.type != "BF16" && entry.type != "F16") {
    return Refuse(entry.path, parameter.name, " has the type ", entry.type,
                  ". Use a model in F32, BF16 or F16, with no quantised weights");
  }
  if (entry.shape != parameter.shape) {
    return Refuse(entry.path, parameter.name, " has the shape [", absl::StrJoin(entry.shape, ", "),
                  "], but config.json implies [", absl::StrJoin(parameter.shape, ", "),
                  "]. Use the config.json that came with these weights");
  }
  const Type type = entry.type == "F32"    ? Type::kFloat32
                    : entry.type == "BF16" ? Type::kBfloat16
                                           : Type::kFloat16;
  if (std::cmp_not_equal(entry.bytes, parameter.size() * (type == Type::kFloat32 ? 4 : 2))) {
    return Refuse(entry.path, "the size of ", parameter.name, " does not fit its shape",
                  kFetchAgain);
  }
  return StoredTensor{entry.path, type, entry.offset, entry.bytes};
}

// transformers unties a model whose file has two different matrices, whatever its config says.
absl::Status CheckTied(const StoredTensor& embedding, const Entry& head) {
  constexpr uint64_t kPiece = 16 << 20;
  bool same = embedding.bytes == head.bytes;
  for (uint64_t done = 0; same && done < head.bytes; done += kPiece) {
    const uint64_t bytes = std::min(kPiece, head.bytes - done);
    std::string left(bytes, '\0');
    std::string right(bytes, '\0');
    StoredTensor piece = {embedding.path, embedding.type, embedding.offset + done, bytes};
    TROUPE_RETURN_IF_ERROR(piece.Read(left.data()));
    piece = {head.path, embedding.type, head.offset + done, bytes};
    TROUPE_RETURN_IF_ERROR(piece.Read(right.data()));
    same = left == right;
  }
  if (same) return absl::OkStatus();
  return Refuse(head.path,
                "lm_head.weight differs from the embedding to which config.json ties it. Set "
                "tie_word_embeddings to false there");
}

}  // namespace

absl::Status StoredTensor::Read(void* to) const {
  std::ifstream file(path, std::ios::binary);
  if (file.seekg(offset).read(static_cast<char*>(to), bytes)) return absl::OkStatus();
  return Refuse(path, "reading it failed part of the way", kFetchAgain);
}

absl::StatusOr<std::map<std::string, StoredTensor>> FindWeights(const std::string& folder,
                                                                const Architecture& architecture) {
  TROUPE_ASSIGN_OR_RETURN(const std::set<std::string> paths, ListFiles(folder));
  Entries entries;
  for (const std::string& path : paths) TROUPE_RETURN_IF_ERROR(ReadHeader(path, entries));

  std::map<std::string, StoredTensor> found;
  for (const Parameter& parameter : architecture.Parameters()) {
    const auto entry = entries.find(parameter.name);
    if (entry == entries.end()) {
      return Refuse(folder, "its weights lack ", parameter.name,
                    ". Use the config.json that came with them, and every shard");
    }
    TROUPE_ASSIGN_OR_RETURN(found[parameter.name], Fit(entry->second, parameter));
  }
  if (const auto head = entries.find("lm_head.weight");
      architecture.tied && head != entries.end()) {
    TROUPE_RETURN_IF_ERROR(CheckTied(found.at("model.embed_tokens.weight"), head->second));
  }
  return found;
}

}  // namespace troupe::language
