#include "models/language/cpu_kernels.h"

#include <omp.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "models/network/flush_denormals.h"
#include "models/network/kernels.h"
#include "models/network/simd_targets.h"

#define HWY_DISABLED_TARGETS (~TROUPE_SIMD_TARGETS)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "models/language/cpu_kernels.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "hwy/highway.h"

// An array of vectors stays in registers only if every loop over it is unrolled.
#define TROUPE_UNROLL _Pragma("GCC unroll 8")

HWY_BEFORE_NAMESPACE();
namespace troupe::language::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Vector = hn::Vec<hn::ScalableTag<float>>;

constexpr hn::ScalableTag<float> kFloats;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);
constexpr int64_t kLine = 16;  // Floats in a cache line.

// A tile of the result, which stays in registers.
constexpr int kTileRows = HWY_TARGET == HWY_AVX3 ? 8 : 6;
constexpr int64_t kPanel = 2 * kLanes;

constexpr int64_t kBand = 48;  // Rows of a transposed `a` that are packed together: whole tiles.
constexpr int64_t kMaxDepth = 768;
constexpr int64_t kMaxTransposedDepth = 256;
constexpr int64_t kPackedFloats = 1 << 16;  // Of `b`: half of a small L2 cache.
constexpr int64_t kFewRows = 64;
constexpr int64_t kMinParallelWork = 1 << 21;  // Multiply-adds that repay waking a thread.

constexpr int64_t Ceiling(int64_t size, int64_t unit) { return (size + unit - 1) / unit; }
constexpr int64_t RoundUp(int64_t size, int64_t unit) { return Ceiling(size, unit) * unit; }

struct alignas(64) Panels : std::array<float, kPackedFloats> {};

struct Scratch {
  Panels b;
  alignas(64) std::array<float, kBand * kMaxTransposedDepth> a;
  alignas(64) std::array<float, kBand * kFewRows> c;
};

Scratch& ThreadScratch() {
  thread_local std::vector<Scratch> scratch(1);
  return scratch.front();
}

struct Tile {
  const float* a;
  int64_t a_stride;
  const float* panel;
  float* c;
  int64_t c_stride;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  bool add;
};

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vectors' attributes.
template <bool kBanded, int kVectors>
HWY_NOINLINE void MultiplyTile(const Tile& tile) {
  Vector sums[kTileRows][kVectors];
  const float* a[kTileRows];
  TROUPE_UNROLL for (int i = 0; i < kTileRows; ++i) {
    // Rows past the end repeat the last one, and are not stored.
    const int64_t row = std::min<int64_t>(i, tile.rows - 1);
    a[i] = kBanded ? tile.a + i : tile.a + row * tile.a_stride;
    __builtin_prefetch(tile.c + row * tile.c_stride);
    TROUPE_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Zero(kFloats);
  }
  const float* b = tile.panel;
  const auto step = [&](int64_t k) HWY_ATTR __attribute__((always_inline)) {
    Vector right[kVectors];
    TROUPE_UNROLL for (int j = 0; j < kVectors; ++j) {
      right[j] = hn::Load(kFloats, b + k * kPanel + j * kLanes);
    }
    TROUPE_UNROLL for (int i = 0; i < kTileRows; ++i) {
      const Vector left = hn::Set(kFloats, a[i][kBanded ? k * kBand : k]);
      TROUPE_UNROLL for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = hn::MulAdd(left, right[j], sums[i][j]);
      }
    }
  };
  const int64_t depth = tile.depth;
  const uintptr_t next_tile = kTileRows * tile.a_stride * sizeof(float);
  int64_t k = 0;
  for (; k + kLine <= depth; k += kLine) {
    if (!kBanded) {
      TROUPE_UNROLL for (int i = 0; i < kTileRows; ++i) {
        const uintptr_t ahead = reinterpret_cast<uintptr_t>(a[i] + k) + next_tile;
        __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      }
    }
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < kLine; ++i) step(k + i);
  }
  for (; k < depth; ++k) step(k);

  const Tile t = tile;  // A copy cannot alias the stores.
  if (t.rows == kTileRows && t.columns == kVectors * kLanes) {
    TROUPE_UNROLL for (int i = 0; i < kTileRows; ++i) {
      TROUPE_UNROLL for (int j = 0; j < kVectors; ++j) {
        float* place = t.c + i * t.c_stride + j * kLanes;
        hn::StoreU(t.add ? hn::Add(hn::LoadU(kFloats, place), sums[i][j]) : sums[i][j], kFloats,
                   place);
      }
    }
    return;
  }
  alignas(64) float edge[kTileRows][kPanel];
  TROUPE_UNROLL for (int i = 0; i < kTileRows; ++i) {
    TROUPE_UNROLL for (int j = 0; j < kVectors; ++j) {
      hn::Store(sums[i][j], kFloats, &edge[i][j * kLanes]);
    }
  }
  for (int64_t i = 0; i < t.rows; ++i) {
    float* row = t.c + i * t.c_stride;
    for (int64_t j = 0; j < t.columns; ++j) row[j] = t.add ? row[j] + edge[i][j] : edge[i][j];
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

// `block` is like a tile, but has any number of rows and panels.
template <bool kBanded>
void MultiplyBlock(const Tile& block) {
  Tile tile = block;
  for (int64_t row = 0; row < block.rows; row += kTileRows) {
    tile.a = block.a + row * (kBanded ? 1 : block.a_stride);
    tile.rows = std::min<int64_t>(kTileRows, block.rows - row);
    for (int64_t column = 0; column < block.columns; column += kPanel) {
      tile.panel = block.panel + column * block.depth;
      tile.c = block.c + row * block.c_stride + column;
      tile.columns = std::min(kPanel, block.columns - column);
      tile.columns > kLanes ? MultiplyTile<kBanded, 2>(tile) : MultiplyTile<kBanded, 1>(tile);
    }
  }
}

Operand From(Operand matrix, int64_t row, int64_t column) {
  matrix.data += matrix.transposed ? column * matrix.stride + row : row * matrix.stride + column;
  return matrix;
}

// Copies `b` into panels of kWidth columns, each row by row, and pads the last with zeros.
template <int64_t kWidth>
void Pack(Operand b, int64_t depth, int64_t columns, float* to) {
  const int64_t whole = columns / kWidth * kWidth;
  if (whole < columns) std::fill_n(to + whole * depth, kWidth * depth, 0.0F);
  if (b.transposed) {
    for (int64_t j = 0; j < columns; j += kWidth) {
      fused::BestKernels().transpose({b.data + j * b.stride, b.stride},
                                     std::min(kWidth, columns - j), depth,
                                     {to + j * depth, kWidth});
    }
    return;
  }
  for (int64_t k = 0; k < depth; ++k) {
    const float* row = b.data + k * b.stride;
    const float* ahead = b.data + std::min(k + 8, depth - 1) * b.stride;
    for (int64_t j = 0; j < columns; j += kLine) __builtin_prefetch(ahead + j);
    for (int64_t j = 0; j < whole; j += kWidth) {
      std::memcpy(to + j * depth + k * kWidth, row + j, kWidth * sizeof(float));
    }
    std::copy(row + whole, row + columns, to + whole * depth + k * kWidth);
  }
}

// The depth is summed in equal slices, which depend on nothing else.
int64_t SliceOf(const MatrixProduct& p) {
  const int64_t limit = p.a.transposed ? kMaxTransposedDepth : kMaxDepth;
  return RoundUp(Ceiling(p.depth, Ceiling(p.depth, limit)), kLine);
}

bool WorthThreads(const MatrixProduct& p) {
  return std::max(p.rows, kPanel) * p.columns * p.depth >= kMinParallelWork;
}

// Computes the transposed product, in which the rows of the weights stream past the packed inputs.
void MultiplyFewRows(const MatrixProduct& p) {
  const int64_t slice = SliceOf(p);
  const int64_t width = RoundUp(p.rows, kPanel);
  thread_local std::vector<Panels> inputs;
  inputs.resize(std::max<size_t>(inputs.size(), Ceiling(p.depth, slice)));
  Panels* const packed = inputs.data();
  for (int64_t k = 0; k < p.depth; k += slice) {
    Pack<kPanel>({p.a.data + k, p.a.stride, true}, std::min(slice, p.depth - k), p.rows,
                 packed[k / slice].data());
  }
#pragma omp parallel for schedule(guided) if (WorthThreads(p))
  for (int64_t column = 0; column < p.columns; column += kBand) {
    const fused::FlushDenormals flush;
    float* band = ThreadScratch().c.data();
    const int64_t count = std::min(kBand, p.columns - column);
    for (int64_t k = 0; k < p.depth; k += slice) {
      MultiplyBlock<false>({From(p.b, k, column).data, p.b.stride, packed[k / slice].data(), band,
                            width, count, RoundUp(p.rows, kLanes), std::min(slice, p.depth - k),
                            k > 0});
    }
    fused::BestKernels().transpose({band, width}, count, p.rows, {p.c + column, p.columns});
  }
}

void MultiplyPart(const MatrixProduct& p, int64_t row, int64_t rows, int64_t column,
                  int64_t columns) {
  const fused::FlushDenormals flush;
  Scratch& scratch = ThreadScratch();
  const int64_t slice = SliceOf(p);
  for (int64_t k = 0; k < p.depth; k += slice) {
    Tile block = {From(p.a, row, k).data,
                  p.a.stride,
                  scratch.b.data(),
                  p.c + row * p.columns + column,
                  p.columns,
                  rows,
                  columns,
                  std::min(slice, p.depth - k),
                  p.add || k > 0};
    Pack<kPanel>(From(p.b, k, column), block.depth, columns, scratch.b.data());
    if (!p.a.transposed) {
      MultiplyBlock<false>(block);
      continue;
    }
    block.a = scratch.a.data();
    for (int64_t i = 0; i < rows; i += kBand) {
      block.rows = std::min(kBand, rows - i);
      block.c = p.c + (row + i) * p.columns + column;
      Pack<kBand>({From(p.a, row + i, k).data, p.a.stride, false}, block.depth, block.rows,
                  scratch.a.data());
      MultiplyBlock<true>(block);
    }
  }
}

void Multiply(const MatrixProduct& p) {
  if (p.rows <= kFewRows && !p.a.transposed && p.b.transposed && !p.add) {
    MultiplyFewRows(p);
    return;
  }
  const int64_t threads = WorthThreads(p) ? omp_get_max_threads() : 1;
  const int64_t widest = kPackedFloats / SliceOf(p) / kPanel * kPanel;
  const int64_t width = RoundUp(Ceiling(p.columns, Ceiling(p.columns, widest)), kPanel);
  const int64_t across = Ceiling(p.columns, width);
  // Each part packs its columns anew, so rows are split only as far as sharing the work needs.
  int64_t down = 1;
  while (across * down % threads != 0 && across * down < 8 * threads) ++down;
  const int64_t height = RoundUp(Ceiling(p.rows, down), kBand);
  const int64_t parts = across * Ceiling(p.rows, height);
#pragma omp parallel for schedule(dynamic) if (threads > 1)
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t row = part / across * height;
    const int64_t column = part % across * width;
    MultiplyPart(p, row, std::min(height, p.rows - row), column,
                 std::min(width, p.columns - column));
  }
}

// It fuses no multiply-add, so that learners on different instruction sets keep equal bits.
void AdamW(const AdamWStep& step, const float* gradient, AdamWState<const float> from,
           AdamWState<float> to, int64_t begin, int64_t end) {
  const fused::FlushDenormals flush;
  const float scale = step.gradient_scale;
  const float decay = 1 - step.learning_rate * step.weight_decay;
  const float fresh1 = 1 - step.beta1;
  const float fresh2 = 1 - step.beta2;
  const float beta2 = step.beta2;
  const float epsilon = step.epsilon;
  const float rate = step.learning_rate / (1 - std::pow(step.beta1, step.step));
  const float correction = std::sqrt(1 - std::pow(step.beta2, step.step));
#pragma omp simd
  for (int64_t i = begin; i < end; ++i) {
    const float g = gradient[i] * scale;
    const float first = from.first_moment[i] + fresh1 * (g - from.first_moment[i]);
    const float second = from.second_moment[i] * beta2 + fresh2 * g * g;
    to.weights[i] =
        from.weights[i] * decay - rate * first / (std::sqrt(second) / correction + epsilon);
    to.first_moment[i] = first;
    to.second_moment[i] = second;
  }
}

}  // namespace
}  // namespace troupe::language::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::language {
namespace {

constexpr int64_t kShare = 1 << 17;  // Elements that a thread takes at a time.

HWY_EXPORT(Multiply);
HWY_EXPORT(AdamW);

}  // namespace

void MultiplyMatrices(const MatrixProduct& product) { HWY_DYNAMIC_DISPATCH(Multiply)(product); }

void StepAdamW(const AdamWStep& step, std::span<const float> gradient, AdamWState<const float> from,
               AdamWState<float> to) {
  const int64_t size = std::ssize(gradient);
#pragma omp parallel for schedule(guided) if (size > kShare)
  for (int64_t i = 0; i < size; i += kShare) {
    HWY_DYNAMIC_DISPATCH(AdamW)(step, gradient.data(), from, to, i, std::min(size, i + kShare));
  }
}

double SumOfSquares(std::span<const float> values) {
  const int64_t size = std::ssize(values);
  std::vector<double> shares((size + kShare - 1) / kShare);
#pragma omp parallel for schedule(guided) if (size > kShare)
  for (int64_t begin = 0; begin < size; begin += kShare) {
    const int64_t end = std::min(size, begin + kShare);
    std::array<double, 8> sums = {};
    int64_t i = begin;
    for (; i + 8 <= end; i += 8) {
      for (int j = 0; j < 8; ++j) sums[j] += double{values[i + j]} * values[i + j];
    }
    for (; i < end; ++i) sums[0] += double{values[i]} * values[i];
    shares[begin / kShare] = std::accumulate(sums.begin(), sums.end(), 0.0);
  }
  return std::accumulate(shares.begin(), shares.end(), 0.0);
}

}  // namespace troupe::language
#endif
