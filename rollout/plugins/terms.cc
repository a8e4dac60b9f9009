#include "rollout/plugins/terms.h"

#include "rollout/envs/row_loop.h"
#include "rollout/plugins/adapters.h"
#include "runtime/base/status.h"

namespace troupe::plugins {
namespace {

using managed::Columns;
using managed::World;

constexpr int kMaxMemory = 1024;

struct Needs {
  std::vector<const float*> inputs;
  int outputs = 1;
  int memory = 0;
};

class Declarations final : public TableSettings<plugin::TermSetup> {
 public:
  Declarations(const managed::Table& table, int size, const World& world)
      : TableSettings(table), fixed_size_(size), world_(world) {
    if (size != Term::kAnySize) needs.outputs = size;
  }

  plugin::Input Read(const char* signal) override {
    std::vector<std::string> names;
    for (const auto& [name, known] : world_.signals) names.push_back(name);
    const managed::Selection picked =
        world_.SelectFrom(table_, world_.signals.at(names[table_.IndexOf("func", signal, names)]));
    const plugin::Input input = {static_cast<int>(needs.inputs.size()), picked.size()};
    needs.inputs.insert(needs.inputs.end(), picked.columns.at, picked.columns.at + picked.size());
    return input;
  }

  void SetOutputs(int size) override {
    if (fixed_size_ != Term::kAnySize && size != fixed_size_) {
      table_.Fail("func", absl::StrCat("it gives ", size, " numbers, and here a term gives ",
                                       fixed_size_, "; use it elsewhere"));
    } else if (size < 1 || size > managed::kMaxWidth) {
      table_.Fail("func",
                  absl::StrCat("the plug-in must give SetOutputs from 1 to ", managed::kMaxWidth));
    } else {
      needs.outputs = size;
    }
  }

  void SetMemory(int size) override {
    needs.memory = std::clamp(size, 0, kMaxMemory);
    if (size != needs.memory)
      table_.Fail("func", absl::StrCat("the plug-in must give SetMemory from 0 to ", kMaxMemory));
  }

  double step_seconds() const override { return world_.step_dt; }

  Needs needs;

 private:
  const int fixed_size_;
  const World& world_;
};

}  // namespace

class Term::Instance {
 public:
  Instance(const managed::Table& table, int size, World& world)
      : name_("task." + table.path()), draws_(world.DrawsFor(table.path())) {
    Declarations declared(table, size, world);
    world.Function(table, {});
    const auto& terms = world.resources.plugins.terms;
    if (const auto found = terms.find(table.Text("func")); found != terms.end()) {
      const absl::Status made = Caught([&] { term_.reset(found->second(declared)); });
      if (!made.ok()) table.Fail("func", made.message());
    }
    needs_ = std::move(declared.needs);
    if (needs_.memory == 0) return;
    memory_ = world.Allocate(needs_.memory, World::Life::kSaved);
    world.SetBlock(managed::kResetScene, world.resetting, memory_, std::vector(needs_.memory, 0.0));
  }

  int size() const { return needs_.outputs; }

  absl::Status Run(Device device, RowLoop& loop, const uint8_t* mask, const Columns& to,
                   const std::optional<Columns>& from) {
    // With a cache line between threads.
    const size_t room = needs_.inputs.size() + needs_.outputs + needs_.memory + 16;
    scratch_.resize(std::max(scratch_.size(), room * device.threads()));
    return loop.Run(device, draws_.keys.count, [&](int64_t row, int thread) {
      if (mask != nullptr && mask[row] == 0) return absl::OkStatus();
      absl::Status status = Compute(row, &scratch_[room * thread], to, from);
      if (status.ok()) return status;
      return Annotate(status, absl::StrCat(name_, ", environment ", draws_.keys.first + row));
    });
  }

 private:
  absl::Status Compute(int64_t row, float* inputs, const Columns& to,
                       const std::optional<Columns>& from) const {
    float* outputs = inputs + needs_.inputs.size();
    float* memory = outputs + needs_.outputs;
    for (size_t i = 0; i < needs_.inputs.size(); ++i) inputs[i] = needs_.inputs[i][row];
    for (int i = 0; i < needs_.outputs; ++i) outputs[i] = from ? (*from)[i][row] : 0;
    for (int i = 0; i < needs_.memory; ++i) memory[i] = memory_[i][row];
    PluginRandom random(draws_.For(0, row));
    TROUPE_RETURN_IF_ERROR(Caught([&] {
      term_->Compute({inputs, {outputs, needs_.outputs}, {memory, needs_.memory}, random});
    }));
    for (int i = 0; i < needs_.outputs; ++i) to[i][row] = outputs[i];
    for (int i = 0; i < needs_.memory; ++i) memory_[i][row] = memory[i];
    return absl::OkStatus();
  }

  const std::string name_;
  const managed::Draws draws_;
  std::unique_ptr<const plugin::Term> term_;
  Needs needs_;
  managed::Block memory_{};
  std::vector<float> scratch_;
};

Term::Term(const managed::Table& table, int size, World& world)
    : instance_(std::make_shared<Instance>(table, size, world)), world_(world) {}

int Term::size() const { return instance_->size(); }

void Term::Add(managed::Phase phase, const uint8_t* mask, const Columns& to,
               const std::optional<Columns>& from) const {
  world_.AddOnHost(phase, [=, instance = instance_, loop = RowLoop()](Device device) mutable {
    return instance->Run(device, loop, mask, to, from);
  });
}

}  // namespace troupe::plugins
