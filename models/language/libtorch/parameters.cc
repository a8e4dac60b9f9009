#include "models/language/libtorch/parameters.h"

#include <ATen/Context.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/strings/str_join.h"
#include "models/language/libtorch/allocator.h"
#include "models/language/libtorch/guard.h"
#include "models/language/weight_files.h"
#include "runtime/base/random.h"

namespace troupe::language {
namespace {

constexpr auto kDataLoss = absl::StatusCode::kDataLoss;

at::Tensor Borrow(const void* data, at::IntArrayRef shape, at::ScalarType type) {
  return at::from_blob(const_cast<void*>(data), shape, type);
}

at::Tensor Draw(const Parameter& parameter, Random random, double deviation) {
  at::Tensor tensor = at::empty(parameter.shape, at::kFloat);
  float* values = tensor.data_ptr<float>();
  const int64_t size = parameter.size();
  if (parameter.start == Parameter::Start::kNormal) {
    std::generate_n(values, size, [&] { return deviation * random.Normal(); });
  } else if (parameter.start == Parameter::Start::kUniform) {
    const double bound = 1 / std::sqrt(parameter.shape.back());  // As PEFT draws A.
    std::generate_n(values, size, [&] { return random.Uniform(-bound, bound); });
  } else {
    std::fill_n(values, size, parameter.start == Parameter::Start::kOnes ? 1.0F : 0.0F);
  }
  return tensor;
}

at::Tensor Read(const StoredTensor& stored, const Parameter& parameter) {
  using Type = StoredTensor::Type;
  at::Tensor tensor = at::empty(parameter.shape, stored.type == Type::kFloat32    ? at::kFloat
                                                 : stored.type == Type::kBfloat16 ? at::kBFloat16
                                                                                  : at::kHalf);
  if (absl::Status status = stored.Read(tensor.data_ptr()); !status.ok()) {
    throw Failure{std::move(status)};
  }
  return tensor;
}

at::ScalarType TypeOf(const Array& array) { return array.bfloat16 ? at::kBFloat16 : at::kFloat; }

bool IsAligned(const Array& array) {
  return reinterpret_cast<uintptr_t>(array.bytes.data()) % at::elementSize(TypeOf(array)) == 0;
}

}  // namespace

at::TensorOptions ComputeOptions(const ModelSpec& model) {
  UseMappedBlocks();
  if (model.on_gpu && !at::detail::getCUDAHooks().hasCUDA()) {
    Fail(absl::StatusCode::kFailedPrecondition,
         "this LibTorch has no CUDA, or sees no GPU. Use the CUDA flavour on a machine with a GPU, "
         "or run on the CPU");
  }
  // cuDNN's attention builds a plan for each new shape, and here nearly every call has one.
  at::globalContext().setSDPUseCuDNN(false);
  return at::device(model.on_gpu ? at::Device(at::kCUDA, 0) : at::Device(at::kCPU))
      .dtype(model.bfloat16 ? at::kBFloat16 : at::kFloat);
}

Layout TrainedLayout(const Architecture& architecture, const ModelSpec& model) {
  return model.lora_rank > 0 ? architecture.Adapters(model.lora_rank, model.lora_targets)
                             : architecture.Parameters();
}

SharedSet NewSet(const Layout& layout, at::TensorOptions options) {
  std::vector<int64_t> sizes;
  int64_t total = 0;
  for (const Parameter& parameter : layout) total += sizes.emplace_back(parameter.size());
  auto set = std::make_shared<TensorSet>();
  set->flat = at::empty({total}, options);
  set->tensors = set->flat.split_with_sizes(sizes);
  for (size_t i = 0; i < layout.size(); ++i) {
    set->tensors[i] = set->tensors[i].view(layout[i].shape);
  }
  return set;
}

SharedSet DrawSet(const Layout& layout, const Architecture& architecture, const ModelSpec& model,
                  at::TensorOptions options) {
  SharedSet set = NewSet(layout, options);
  for (size_t i = 0; i < layout.size(); ++i) {
    const bool adapter = layout[i].start == Parameter::Start::kUniform;
    const Random random(model.seed, Purpose::kInitialWeights, i, adapter ? 1 : 0);
    set->tensors[i].copy_(Draw(layout[i], random, architecture.initializer_range));
    if (model.pulse != nullptr) model.pulse->Beat();
  }
  return set;
}

SharedSet InitialSet(const Architecture& architecture, const ModelSpec& model,
                     at::TensorOptions options) {
  const Layout layout = architecture.Parameters();
  if (model.random) return DrawSet(layout, architecture, model, options);
  const auto stored = FindWeights(model.folder, architecture);
  if (!stored.ok()) throw Failure{stored.status()};
  SharedSet set = NewSet(layout, options);
  for (size_t i = 0; i < layout.size(); ++i) {
    set->tensors[i].copy_(Read(stored->at(layout[i].name), layout[i]));
    if (model.pulse != nullptr) model.pulse->Beat();
  }
  return set;
}

bool IsExclusive(const SharedSet& set) {
  if (!set->flat.defined() || set.use_count() > 1) return false;
  // use_count orders nothing. Dropping a copy orders us after other threads' last reads.
  SharedSet(set).reset();
  return true;
}

void ExportSet(const SharedSet& set, const Layout& layout, std::string_view prefix,
               Arrays& arrays) {
  SharedSet host = set;
  if (!set->tensors.front().is_cpu()) {
    host = NewSet(layout, set->flat.options().device(at::kCPU));
    host->flat.copy_(set->flat);
  }
  for (size_t i = 0; i < layout.size(); ++i) {
    const at::Tensor& tensor = host->tensors[i];
    arrays.push_back({.name = absl::StrCat(prefix, layout[i].name),
                      .shape = layout[i].shape,
                      .bfloat16 = tensor.scalar_type() == at::kBFloat16,
                      .bytes = {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()},
                      .owner = host});
  }
}

Importer::Importer(const Arrays& arrays) {
  for (const Array& array : arrays) {
    if (!left_.emplace(array.name, &array).second) {
      Fail(kDataLoss, "the tensor ", array.name, " comes twice");
    }
  }
}

std::vector<const Array*> Importer::Take(const Layout& layout, std::string_view prefix) {
  std::vector<const Array*> arrays;
  for (const Parameter& parameter : layout) {
    const std::string name = absl::StrCat(prefix, parameter.name);
    const auto node = left_.extract(name);
    if (node.empty()) Fail(kDataLoss, "the tensor ", name, " is missing");
    const Array& array = *arrays.emplace_back(node.mapped());
    if (array.shape != parameter.shape ||
        array.bytes.size() != parameter.size() * at::elementSize(TypeOf(array))) {
      Fail(kDataLoss, "the tensor ", name, " has the shape [", absl::StrJoin(array.shape, ", "),
           "] in ", array.bytes.size(), " bytes, but the model's is [",
           absl::StrJoin(parameter.shape, ", "), "]");
    }
  }
  return arrays;
}

void Importer::CheckAllTaken() const {
  if (!left_.empty()) Fail(kDataLoss, "the model has no tensor ", left_.begin()->first);
}

SharedSet ImportSet(const std::vector<const Array*>& arrays, const Layout& layout,
                    at::TensorOptions options) {
  const bool borrow =
      options.device().is_cpu() && std::ranges::all_of(arrays, [&](const Array* array) {
        return array->owner != nullptr && options.dtype() == TypeOf(*array) && IsAligned(*array);
      });
  SharedSet set = borrow ? std::make_shared<TensorSet>() : NewSet(layout, options);
  for (size_t i = 0; i < layout.size(); ++i) {
    const Array& array = *arrays[i];
    at::Tensor source = Borrow(array.bytes.data(), array.shape, TypeOf(array));
    if (!IsAligned(array)) {
      source = at::empty(array.shape, TypeOf(array));
      std::memcpy(source.data_ptr(), array.bytes.data(), array.bytes.size());
    }
    if (borrow) {
      set->tensors.push_back(std::move(source));
      set->lenders.push_back(array.owner);
    } else {
      set->tensors[i].copy_(source);
    }
  }
  return set;
}

at::Tensor IndexTensor(const std::vector<int64_t>& values, at::Device device) {
  return Borrow(values.data(), {std::ssize(values)}, at::kLong).to(device, at::kLong, false, true);
}

at::Tensor FloatTensor(const std::vector<float>& values, at::Device device) {
  return Borrow(values.data(), {std::ssize(values)}, at::kFloat)
      .to(device, at::kFloat, false, true);
}

}  // namespace troupe::language
