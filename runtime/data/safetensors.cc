#include "runtime/data/safetensors.h"

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "absl/strings/str_join.h"
#include "runtime/base/range.h"
#include "runtime/base/status.h"
#include "runtime/data/json.h"

namespace troupe {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kMaxHeaderBytes = 16 << 20;
constexpr int64_t kSkippedAtOnce = 4 << 20;

struct Entry {
  Range bytes;
  wire::Tensor* tensor;  // Null if it is not wanted.
};

// Adds the wanted tensors with no bytes yet, and returns all entries in the file's order. Their
// ranges are checked here, so that a small file cannot ask for much memory.
std::vector<Entry> ReadHeader(const Json& header, int64_t data_bytes,
                              absl::FunctionRef<bool(std::string_view)> wanted, Tensors& tensors) {
  std::vector<Entry> entries;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") continue;
    wire::Tensor tensor;
    tensor.set_name(name);
    wire::Dtype dtype{};
    if (!wire::Dtype_Parse(entry.at("dtype").get<std::string>(), &dtype)) {
      throw std::invalid_argument("tensor " + name + " has an unknown dtype");
    }
    tensor.set_dtype(dtype);
    for (const Json& length : entry.at("shape")) tensor.add_shape(IntegerOf(length));
    const Json& offsets = entry.at("data_offsets");
    entries.push_back({{IntegerOf(offsets.at(0)), IntegerOf(offsets.at(1))},
                       wanted(name) ? &(*tensors.Add() = std::move(tensor)) : nullptr});
  }
  std::ranges::sort(entries, {}, &Entry::bytes);
  int64_t covered = 0;
  for (const auto& [bytes, tensor] : entries) {
    if (bytes.begin != covered || bytes.end < bytes.begin) {
      throw std::invalid_argument("its tensors overlap or leave a gap");
    }
    covered = bytes.end;
  }
  if (covered != data_bytes) throw std::invalid_argument("its size does not fit its header");
  return entries;
}

absl::StatusOr<std::span<char>> MakeRoom(wire::Tensor& tensor, int64_t bytes) {
  if (bytes >= kMinBulkBytes) {
    tensor.set_bulk_bytes(bytes);
    return AttachBulk(tensor);
  }
  tensor.mutable_data()->resize(bytes);
  return std::span(*tensor.mutable_data());
}

}  // namespace

std::vector<std::string_view> SafetensorsPieces(
    const Tensors& tensors, std::string& header,
    const std::map<std::string, std::string>& metadata) {
  std::vector<std::string_view> pieces(1);
  Json entries = Json::object();
  if (!metadata.empty()) entries["__metadata__"] = metadata;
  size_t offset = 0;
  for (const wire::Tensor& tensor : tensors) {
    const std::string_view bytes = pieces.emplace_back(BytesOf(tensor));
    entries[std::string(tensor.name())] = {
        {"dtype", wire::Dtype_Name(tensor.dtype())},
        {"shape", Shape(tensor.shape().begin(), tensor.shape().end())},
        {"data_offsets", {offset, offset + bytes.size()}}};
    offset += bytes.size();
  }
  std::string text = DumpJson(entries);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t length = text.size();
  header = std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text;
  pieces.front() = header;
  return pieces;
}

std::string EncodeSafetensors(const Tensors& tensors) {
  std::string header;
  return absl::StrJoin(SafetensorsPieces(tensors, header), "");
}

absl::StatusOr<Tensors> DecodeSafetensors(std::string_view bytes) {
  const auto next = [&](std::span<char> room) {
    bytes.remove_prefix(bytes.copy(room.data(), room.size()));
    return absl::OkStatus();
  };
  return ReadSafetensors(std::ssize(bytes), next, [](std::string_view) { return true; });
}

absl::StatusOr<Tensors> ReadSafetensors(int64_t size,
                                        absl::FunctionRef<absl::Status(std::span<char>)> next,
                                        absl::FunctionRef<bool(std::string_view name)> wanted) {
  uint64_t length = 0;
  size -= sizeof(length);
  if (size < 0) return absl::DataLossError("it is too short for safetensors");
  TROUPE_RETURN_IF_ERROR(next({reinterpret_cast<char*>(&length), sizeof(length)}));
  if (length > std::min<uint64_t>(size, kMaxHeaderBytes)) {
    return absl::DataLossError("its safetensors header is cut short or over 16 MiB");
  }
  std::string text(length, '\0');
  TROUPE_RETURN_IF_ERROR(next(text));
  Tensors tensors;
  const auto read_header = [&](const Json& header) {
    return ReadHeader(header, size - std::ssize(text), wanted, tensors);
  };
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Entry> entries, ReadJson(text, read_header));
  for (const auto& [bytes, tensor] : entries) {
    if (tensor != nullptr) {
      TROUPE_ASSIGN_OR_RETURN(const std::span<char> room, MakeRoom(*tensor, bytes.size()));
      TROUPE_RETURN_IF_ERROR(next(room));
      continue;
    }
    for (int64_t left = bytes.size(); left > 0; left -= std::ssize(text)) {
      text.resize(std::min(left, kSkippedAtOnce));
      TROUPE_RETURN_IF_ERROR(next(text));
    }
  }
  return tensors;
}

}  // namespace troupe
