#include "learner/snapshot_broadcast.h"

#include <algorithm>

namespace troupe::learner {
namespace {

// Each piece has the collective's deadline to itself, and on a GPU is staged in its memory.
constexpr int64_t kPieceBytes = 16 << 20;

}  // namespace

absl::Status BroadcastTensors(Collective& collective, Tensors& tensors, int root) {
  if (collective.size() == 1) return absl::OkStatus();
  const bool sends = collective.rank() == root;
  wire::Weights outline;
  for (const wire::Tensor& tensor : tensors) {
    wire::Tensor& entry = *outline.add_tensors() = tensor;
    if (std::ssize(BytesOf(tensor)) < kMinBulkBytes) continue;
    entry.set_bulk_bytes(std::ssize(BytesOf(tensor)));
    entry.clear_data();
    entry.clear_bulk();
  }
  std::string piece = outline.SerializeAsString();
  TROUPE_RETURN_IF_ERROR(Broadcast(collective, piece, root));
  if (!outline.ParseFromString(piece)) return absl::UnavailableError("the state came damaged");

  std::vector<Range> parts(collective.size());
  for (int i = 0; i < outline.tensors_size(); ++i) {
    const int64_t size = outline.tensors(i).bulk_bytes();
    std::span<char> room;
    if (!sends && size > 0) {
      TROUPE_ASSIGN_OR_RETURN(room, AttachBulk(*outline.mutable_tensors(i)));
    }
    for (int64_t done = 0; done < size; done += kPieceBytes) {
      parts[root] = {0, std::min(kPieceBytes, size - done)};
      // A collective may write to its buffer, and the root's tensors are not to be written.
      if (sends) piece = BytesOf(tensors[i]).substr(done, parts[root].end);
      const std::span<char> buffer = sends ? piece : room.subspan(done, parts[root].end);
      TROUPE_RETURN_IF_ERROR(collective.AllGather(std::as_writable_bytes(buffer), parts));
    }
  }
  if (!sends) tensors = std::move(*outline.mutable_tensors());
  return absl::OkStatus();
}

}  // namespace troupe::learner
