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

absl::StatusOr<std::vector<std::string>> GatherBytes(Collective& collective,
                                                     std::string_view mine) {
  const int64_t length = std::ssize(mine);
  TROUPE_ASSIGN_OR_RETURN(const std::vector<int64_t> lengths,
                          Gather(collective, std::span(&length, 1)));
  std::vector<Range> parts;
  int64_t total = 0;
  for (const int64_t size : lengths) {
    parts.push_back({total, total + size});
    total += size;
  }
  std::string all(total, '\0');
  std::ranges::copy(mine, all.begin() + parts[collective.rank()].begin);
  TROUPE_RETURN_IF_ERROR(collective.AllGather(std::as_writable_bytes(std::span(all)), parts));
  std::vector<std::string> each;
  each.reserve(parts.size());
  for (const Range part : parts) each.push_back(all.substr(part.begin, part.size()));
  return each;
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
