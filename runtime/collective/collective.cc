#include "runtime/collective/collective.h"

namespace troupe {

absl::Status GatherShares(Collective& collective, std::span<std::byte> rows, int64_t count) {
  const int64_t row_bytes = std::ssize(rows) / count;
  std::vector<Range> parts(collective.size());
  for (int rank = 0; rank < collective.size(); ++rank) {
    const Range share = Share(count, collective.size(), rank);
    parts[rank] = {share.begin * row_bytes, share.end * row_bytes};
  }
  return collective.AllGather(rows, parts);
}

absl::Status Broadcast(Collective& collective, std::string& bytes, int root) {
  const int64_t length = std::ssize(bytes);
  TROUPE_ASSIGN_OR_RETURN(const std::vector<int64_t> lengths,
                          Gather(collective, std::span(&length, 1)));
  bytes.resize(lengths[root]);
  std::vector<Range> parts(collective.size());
  parts[root] = {0, lengths[root]};
  return collective.AllGather(std::as_writable_bytes(std::span(bytes)), parts);
}

}  // namespace troupe
