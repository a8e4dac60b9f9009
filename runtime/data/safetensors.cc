#include "runtime/data/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>

#include "absl/strings/str_join.h"
#include "runtime/base/range.h"
#include "runtime/data/json.h"

namespace troupe {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kMaxHeaderBytes = 16 << 20;

Tensors ReadTensors(const Json& header, std::string_view data) {
  Tensors tensors;
  std::vector<Range> ranges;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") continue;
    wire::Tensor& tensor = *tensors.Add();
    tensor.set_name(name);
    wire::Dtype dtype{};
    if (!wire::Dtype_Parse(entry.at("dtype").get<std::string>(), &dtype)) {
      throw std::invalid_argument("tensor " + name + " has an unknown dtype");
    }
    tensor.set_dtype(dtype);
    for (const Json& length : entry.at("shape")) tensor.add_shape(IntegerOf(length));
    const Json& offsets = entry.at("data_offsets");
    ranges.push_back({IntegerOf(offsets.at(0)), IntegerOf(offsets.at(1))});
  }
  // Checked before any copy, so that a small file cannot ask for much memory.
  std::vector<Range> sorted = ranges;
  std::ranges::sort(sorted);
  int64_t covered = 0;
  for (const Range range : sorted) {
    if (range.begin != covered || range.end < range.begin) {
      throw std::invalid_argument("its tensors overlap or leave a gap");
    }
    covered = range.end;
  }
  if (covered != std::ssize(data)) throw std::invalid_argument("its size does not fit its header");
  for (int i = 0; i < tensors.size(); ++i) {
    const std::string_view bytes = data.substr(ranges[i].begin, ranges[i].size());
    if (ranges[i].size() < kMinBulkBytes) {
      tensors[i].set_data(bytes);
      continue;
    }
    tensors[i].set_bulk_bytes(ranges[i].size());
    const absl::StatusOr<std::span<char>> room = AttachBulk(tensors[i]);
    if (!room.ok()) throw std::runtime_error(std::string(room.status().message()));
    std::ranges::copy(bytes, room->begin());
  }
  return tensors;
}

}  // namespace

std::vector<std::string_view> SafetensorsPieces(const Tensors& tensors, std::string& header) {
  std::vector<std::string_view> pieces(1);
  Json entries = Json::object();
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
  uint64_t length = 0;
  if (bytes.size() < sizeof(length)) return absl::DataLossError("it is too short for safetensors");
  std::memcpy(&length, bytes.data(), sizeof(length));
  bytes.remove_prefix(sizeof(length));
  if (length > std::min<uint64_t>(bytes.size(), kMaxHeaderBytes)) {
    return absl::DataLossError("its safetensors header is cut short or over 16 MiB");
  }
  return ReadJson(bytes.substr(0, length),
                  [&](const Json& header) { return ReadTensors(header, bytes.substr(length)); });
}

}  // namespace troupe
