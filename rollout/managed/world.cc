#include "rollout/managed/world.h"

#include <regex.h>

#include <algorithm>
#include <cmath>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/config/suggest.h"
#include "runtime/config/text.h"

namespace troupe::managed {
namespace {

constexpr size_t kMaxPatternBytes = 256;

// Marks the names that `pattern` matches as a whole, and returns whether there are any.
bool Match(const std::string& pattern, const std::vector<std::string>& names,
           std::vector<bool>& picked) {
  // A file's names may hold what means something in a pattern.
  if (const auto named = std::ranges::find(names, pattern); named != names.end())
    return picked[named - names.begin()] = true;
  regex_t regex;
  // Counted repeats can make a short pattern take gigabytes.
  if (pattern.size() > kMaxPatternBytes || pattern.find('{') != std::string::npos ||
      regcomp(&regex, absl::StrCat("^(", pattern, ")$").c_str(), REG_EXTENDED | REG_NOSUB) != 0) {
    return false;
  }
  bool any = false;
  for (size_t i = 0; i < names.size(); ++i) {
    if (regexec(&regex, names[i].c_str(), 0, nullptr, 0) == 0) picked[i] = any = true;
  }
  regfree(&regex);
  return any;
}

}  // namespace

std::vector<std::string> Selection::names() const {
  std::vector<std::string> names;
  for (const int index : indices) names.push_back(signal->names[index]);
  return names;
}

Numbers NumbersOf(std::span<const double> values) {
  Numbers numbers;
  std::ranges::copy(values, numbers.at);
  return numbers;
}

Numbers Same(double value) { return NumbersOf(std::vector(kMaxWidth, value)); }

Columns ColumnsOf(Block block, int size) {
  Columns columns;
  for (int i = 0; i < size; ++i) columns.at[i] = block[i];
  return columns;
}

Columns Same(float* column) { return ColumnsOf({column, 0}, kMaxWidth); }

World::World(Resources resources, const EnvironmentKeys& keys, const StepBuffers& io,
             Stream* stream)
    : stream_(stream),
      clock_(stream, 1),
      resources(std::move(resources)),
      keys(keys),
      io(io),
      now(clock_.data()),
      resetting(AllocateMask()),
      one(Allocate(std::array{1.0}, Life::kScratch)[0]),
      age(Allocate(std::array{0.0}, Life::kSaved)[0]),
      work(Allocate(1, Life::kScratch)[0]) {}

int64_t World::StepsIn(double seconds) const {
  // A dt such as 0.008333 is a rounded fraction, and must not add a step.
  const double steps = seconds / step_dt;
  return static_cast<int64_t>(std::ceil(steps - std::min(0.1, 1e-4 * steps)));
}

Block World::Allocate(int columns, Life life) {
  // Whole cache lines, and one more, so that an environment's columns do not share a cache set.
  const int64_t stride = (CeilDiv(keys.count, 16) + 1) * 16;
  const Block block = {blocks_.emplace_back(stream_, columns * stride).data(), stride};
  if (life == Life::kSaved) saved.emplace_back(block, columns);
  return block;
}

Block World::Allocate(std::span<const double> values, Life life) {
  const Block block = Allocate(std::ssize(values), life);
  SetBlock(kInitialise, nullptr, block, values);
  return block;
}

uint8_t* World::AllocateMask() { return masks_.emplace_back(stream_, keys.count).data(); }

float* World::Parameter(const Table& term, std::string_view key, std::optional<double> otherwise,
                        double least) {
  const std::string name = absl::StrCat(term.path(), ".", key);
  const auto teacher = tuned.find(name);
  if (teacher == tuned.end()) {
    return parameters[name] =
               Allocate(std::array{term.Number(key, otherwise, least)}, Life::kScratch)[0];
  }
  if (term.Has(key)) {
    term.Fail(key, absl::StrCat("task.", teacher->second.path(),
                                " sets this; remove it, and give that term's from and to"));
  }
  for (const char* end : {"from", "to"}) teacher->second.Number(end, {}, least);
  return parameters[name] = Allocate(1, Life::kSaved)[0];
}

Block World::AddSignal(const std::string& name, Signal signal, Life life) {
  signal.defaults.resize(signal.names.size());
  signal.block = Allocate(signal.defaults, life);
  return (signals[name] = std::move(signal)).block;
}

Selection World::Select(const Table& term, std::string_view key) const {
  std::vector<std::string> names;
  for (const auto& [name, signal] : signals) names.push_back(name);
  return SelectFrom(term, signals.at(names[term.Choice(key, names)]));
}

Selection World::SelectFrom(const Table& term, const Signal& signal) const {
  std::vector<bool> picked(signal.names.size());
  for (const std::string& pattern : term.Texts(signal.picker)) {
    // Lists of numbers go by the signal's order, and would silently not go with these names.
    const auto named = std::ranges::find(signal.names, pattern) - signal.names.begin();
    if (named < std::ssize(picked) &&
        std::count(picked.begin() + named + 1, picked.end(), true) > 0) {
      term.Fail(signal.picker, "list them in this order: " + absl::StrJoin(signal.names, ", "));
    }
    if (Match(pattern, signal.names, picked)) continue;
    term.Fail(signal.picker, absl::StrCat("\"", Printable(pattern), "\" matches nothing",
                                          DidYouMean(pattern, signal.names), "; give some of ",
                                          absl::StrJoin(signal.names, ", "),
                                          ", or a POSIX regular expression, with no (?...) or {}"));
  }
  if (std::ranges::count(picked, true) == 0) {
    if (term.Has(signal.picker))
      term.Fail(signal.picker, "the list is empty; remove the key to take them all");
    picked.flip();
  }
  if (const auto count = std::ranges::count(picked, true); count > kMaxWidth) {
    term.Fail(signal.picker, absl::StrCat("this is ", count, " parts, and a term takes ", kMaxWidth,
                                          "; pick fewer, and give the rest to another term"));
  }
  Selection selection;
  selection.signal = &signal;
  for (int i = 0; i < std::ssize(picked) && selection.size() < kMaxWidth; ++i) {
    if (!picked[i]) continue;
    selection.columns.at[selection.size()] = signal.block[i];
    selection.indices.push_back(i);
    selection.defaults.push_back(signal.defaults[i]);
  }
  return selection;
}

Draws World::DrawsFor(const std::string& name) const {
  // By name, so that adding or moving a term leaves the others' draws as they were.
  return {keys, now, static_cast<uint32_t>(absl::ComputeCrc32c(name))};
}

int World::Function(const Table& term, std::vector<std::string> built_in,
                    std::optional<int> otherwise) const {
  const int count = static_cast<int>(built_in.size());
  for (const auto& [name, make] : resources.plugins.terms) built_in.push_back(name);
  if (built_in.empty()) {
    term.Fail("func", "here it names a plug-in's term; list that library in env.plugins");
    return count;
  }
  const int index = term.Choice("func", built_in, otherwise);
  if (index < count && resources.plugins.terms.contains(built_in[index]))
    term.Fail("func", "a plug-in's term has this built-in one's name; rename it there");
  return std::min(index, count);
}

void World::AddOnHost(Phase phase, std::function<absl::Status(Device)> work) {
  on_host.insert(phase);
  programs_[phase].push_back([this, work = std::move(work)](Device device) {
    if (status.ok()) status = work(device);
  });
}

void World::SetBlock(Phase phase, const uint8_t* mask, Block to, std::span<const double> values) {
  for (int first = 0; first < std::ssize(values); first += kMaxWidth) {
    const int size = std::min(kMaxWidth, static_cast<int>(values.size()) - first);
    Set(phase, mask, ColumnsOf({to[first], to.stride}, size), values.subspan(first, size));
  }
}

void World::Set(Phase phase, const uint8_t* mask, const Columns& to,
                std::span<const double> values) {
  Add(phase, Fill{{}, mask, static_cast<int>(values.size()), NumbersOf(values), to});
}

void World::Add(Phase phase, const uint8_t* mask, int columns, const Columns& from,
                const Columns& to, const Numbers& scale, const Numbers& shift, float low,
                float high) {
  Add(phase, Affine{{}, mask, columns, from, to, scale, shift, low, high});
}

const uint8_t* World::AddTimer(Phase phase, Phase restart, std::pair<double, double> seconds,
                               const Draws& draws) {
  float* timer = Allocate(1, Life::kSaved)[0];
  uint8_t* due = AllocateMask();
  const auto draw = [&](Phase when, const uint8_t* mask) {
    Add(when, Randomise{mask,
                        1,
                        Operation::kSet,
                        Same(seconds.first / step_dt),
                        Same(seconds.second / step_dt),
                        {},
                        one,
                        draws,
                        Same(timer)});
  };
  draw(restart, resetting);
  Add(phase, CountDown{{}, timer, due});
  draw(phase, due);
  return due;
}

}  // namespace troupe::managed
