#include "models/network/kernels.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "models/network/simd_targets.h"

#define HWY_DISABLED_TARGETS (~TROUPE_SIMD_TARGETS)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "models/network/kernels.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "hwy/highway.h"
#include "models/network/activations-inl.h"

// An array of vectors stays in registers only if every loop over it is unrolled.
#define TROUPE_UNROLL _Pragma("GCC unroll 8")

HWY_BEFORE_NAMESPACE();
namespace troupe::fused::HWY_NAMESPACE {
namespace {

constexpr Floats kFloats;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);

// Six rows of this many vectors, with their operands, fill the register file.
constexpr int kPanelVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;

// Four floats are the unit in which every target shuffles cheaply.
using Quad = hn::FixedTag<float, 4>;

template <int kRows, int kVectors>
using Sums = Vector[kRows][kVectors];  // NOLINT(modernize-avoid-c-arrays): keeps the attributes.

HWY_INLINE Vector Keep(Vector sum, Vector /*old*/) { return sum; }
HWY_INLINE Vector Accumulate(Vector sum, Vector old) { return hn::Add(old, sum); }
HWY_INLINE Vector Rectify(Vector sum, Vector /*old*/) { return Relu(sum); }

template <Vector (*kCombine)(Vector sum, Vector old), int kRows, int kVectors>
HWY_INLINE void Write(const Sums<kRows, kVectors>& sums, Matrix c) {
  TROUPE_UNROLL for (int i = 0; i < kRows; ++i) {
    TROUPE_UNROLL for (int j = 0; j < kVectors; ++j) {
      float* place = c.row(i) + j * kLanes;
      hn::StoreU(kCombine(sums[i][j], hn::LoadU(kFloats, place)), kFloats, place);
    }
  }
}

// Computes kVectors vectors from `column` on, kRows rows at a time from `row` on, and returns the
// first row left over. Each element is one chain of multiply-adds, whatever the block's shape.
template <int kRows, int kVectors>
HWY_NOINLINE int64_t MultiplyBlocks(const Product& product, int64_t row, int64_t column) {
  const Product p = product;  // A copy cannot alias the stores.
  const int64_t row_step = p.transpose_a ? 1 : p.a.stride;
  const int64_t depth_step = p.transpose_a ? p.a.stride : 1;
  for (; row + kRows <= p.rows; row += kRows) {
    Sums<kRows, kVectors> sums;
    TROUPE_UNROLL for (int j = 0; j < kVectors; ++j) {
      const Vector start =
          p.bias == nullptr ? Splat(0) : hn::LoadU(kFloats, p.bias + column + j * kLanes);
      TROUPE_UNROLL for (int i = 0; i < kRows; ++i) sums[i][j] = start;
    }
    const float* a = p.a.data + row * row_step;
    const float* b = p.b.data + column;
    int64_t k = 0;
    do {
      TROUPE_UNROLL for (int i = 0; i < kRows; ++i) {
        const Vector left = Splat(a[k * depth_step + i * row_step]);
        TROUPE_UNROLL for (int j = 0; j < kVectors; ++j) {
          const Vector right = hn::LoadU(kFloats, b + k * p.b.stride + j * kLanes);
          sums[i][j] = hn::MulAdd(left, right, sums[i][j]);
        }
      }
    } while (++k < p.depth);

    const Matrix c = {p.c.row(row) + column, p.c.stride};
    switch (p.finish) {
      case Finish::kStore:
      case Finish::kTanh:
      case Finish::kElu:
        Write<Keep>(sums, c);
        break;
      case Finish::kAdd:
        Write<Accumulate>(sums, c);
        break;
      case Finish::kRelu:
        Write<Rectify>(sums, c);
        break;
      case Finish::kReluGradient:
        Write<ReluGradient>(sums, c);
        break;
      case Finish::kTanhGradient:
        Write<TanhGradient>(sums, c);
        break;
      case Finish::kEluGradient:
        Write<EluGradient>(sums, c);
        break;
    }
  }
  return row;
}

template <Vector (*kFunction)(Vector), int kVectors>
HWY_NOINLINE void MapPanel(Matrix panel, int64_t rows) {
  for (int64_t row = 0; row < rows; ++row) {
    TROUPE_UNROLL for (int j = 0; j < kVectors; ++j) {
      float* place = panel.row(row) + j * kLanes;
      hn::StoreU(kFunction(hn::LoadU(kFloats, place)), kFloats, place);
    }
  }
}

// Computes panels of kVectors vectors from `column` on, and returns the first column left over.
// A panel of `b` stays in cache while all the rows pass it.
template <int kVectors>
int64_t MultiplyPanels(const Product& p, int64_t column) {
  for (; column + (kVectors - 1) * kLanes < p.columns; column += kVectors * kLanes) {
    int64_t row = 0;
    if constexpr (kVectors <= kPanelVectors) {
      if (p.rows - row >= 6) row = MultiplyBlocks<6, kVectors>(p, row, column);
      if (p.rows - row >= 4) row = MultiplyBlocks<4, kVectors>(p, row, column);
    }
    if constexpr (kVectors <= 4) {
      if (p.rows - row >= 2) row = MultiplyBlocks<2, kVectors>(p, row, column);
    }
    if (p.rows - row >= 1) MultiplyBlocks<1, kVectors>(p, row, column);

    // These need registers for their constants, so they get a pass of their own.
    const Matrix panel = {p.c.data + column, p.c.stride};
    if (p.finish == Finish::kTanh) MapPanel<Tanh, kVectors>(panel, p.rows);
    if (p.finish == Finish::kElu) MapPanel<Elu, kVectors>(panel, p.rows);
  }
  return column;
}

void Multiply(const Product& p) {
  int64_t column = 0;
  // With few rows, only a wide panel has enough independent sums to hide their latency.
  if (p.rows == 1) column = MultiplyPanels<8>(p, column);
  if (kPanelVectors == 4 || p.rows < 4) column = MultiplyPanels<4>(p, column);
  column = MultiplyPanels<2>(p, column);
  MultiplyPanels<1>(p, column);
}

template <typename Tag>
HWY_INLINE hn::Vec<Quad> AddQuads(Tag /*tag*/, hn::Vec<Tag> v) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return v;
  } else {
    const hn::Half<Tag> half;
    return AddQuads(half, hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

// Within each quad: (a0 + a2, b0 + b2, a1 + a3, b1 + b3).
HWY_INLINE Vector AddInterleaved(Vector a, Vector b) {
  return hn::Add(hn::InterleaveLower(kFloats, a, b), hn::InterleaveUpper(kFloats, a, b));
}

// The sums of four vectors' lanes, each by the same tree.
HWY_INLINE hn::Vec<Quad> AddLanes(Vector a, Vector b, Vector c, Vector d) {
  return AddQuads(kFloats, AddInterleaved(AddInterleaved(a, c), AddInterleaved(b, d)));
}

void MultiplyNarrow(const Product& product) {
  const Product p = product;
  const int64_t whole = p.depth / kLanes * kLanes;
  const auto tail = static_cast<size_t>(p.depth - whole);
  for (int64_t row = 0; row < p.rows; row += 4) {
    // The last group repeats its last row, so that it runs the same instructions.
    const int64_t count = std::min<int64_t>(4, p.rows - row);
    std::array<const float*, 4> a;
    TROUPE_UNROLL for (int64_t i = 0; i < 4; ++i) a[i] = p.a.row(row + std::min(i, count - 1));

    for (int64_t column = 0; column < p.columns; ++column) {
      const float* b = p.b.row(column);
      Sums<1, 4> block = {{Splat(0), Splat(0), Splat(0), Splat(0)}};
      auto& sums = block[0];
      for (int64_t k = 0; k < whole; k += kLanes) {
        const Vector right = hn::LoadU(kFloats, b + k);
        TROUPE_UNROLL for (int i = 0; i < 4; ++i) {
          sums[i] = hn::MulAdd(hn::LoadU(kFloats, a[i] + k), right, sums[i]);
        }
      }
      if (tail > 0) {
        const Vector right = hn::LoadN(kFloats, b + whole, tail);
        TROUPE_UNROLL for (int i = 0; i < 4; ++i) {
          sums[i] = hn::MulAdd(hn::LoadN(kFloats, a[i] + whole, tail), right, sums[i]);
        }
      }
      const auto bias = hn::Set(Quad(), p.bias == nullptr ? 0.0F : p.bias[column]);
      std::array<float, 4> results;
      hn::StoreU(hn::Add(AddLanes(sums[0], sums[1], sums[2], sums[3]), bias), Quad(),
                 results.data());
      TROUPE_UNROLL for (int64_t i = 0; i < 4; ++i) {
        if (i < count) p.c.row(row + i)[column] = results[i];
      }
    }
  }
}

void Copy(ConstMatrix from, int64_t rows, int64_t columns, Matrix to) {
  for (int64_t row = 0; row < rows; ++row) {
    int64_t j = 0;
    for (; j + kLanes <= columns; j += kLanes) {
      hn::StoreU(hn::LoadU(kFloats, from.row(row) + j), kFloats, to.row(row) + j);
    }
    if (j < columns) hn::SafeCopyN(columns - j, kFloats, from.row(row) + j, to.row(row) + j);
  }
}

HWY_INLINE void TransposeQuads(ConstMatrix from, Matrix to) {
  const Quad quad;
  const auto r0 = hn::LoadU(quad, from.row(0));
  const auto r1 = hn::LoadU(quad, from.row(1));
  const auto r2 = hn::LoadU(quad, from.row(2));
  const auto r3 = hn::LoadU(quad, from.row(3));
  const auto low_even = hn::InterleaveLower(quad, r0, r2);
  const auto low_odd = hn::InterleaveLower(quad, r1, r3);
  const auto high_even = hn::InterleaveUpper(quad, r0, r2);
  const auto high_odd = hn::InterleaveUpper(quad, r1, r3);
  hn::StoreU(hn::InterleaveLower(quad, low_even, low_odd), quad, to.row(0));
  hn::StoreU(hn::InterleaveUpper(quad, low_even, low_odd), quad, to.row(1));
  hn::StoreU(hn::InterleaveLower(quad, high_even, high_odd), quad, to.row(2));
  hn::StoreU(hn::InterleaveUpper(quad, high_even, high_odd), quad, to.row(3));
}

void Transpose(ConstMatrix from, int64_t rows, int64_t columns, Matrix to) {
  constexpr int64_t kBand = 16;  // This many rows fill whole cache lines of `to`.
  const int64_t quad_rows = rows / 4 * 4;
  const int64_t quad_columns = columns / 4 * 4;
  for (int64_t band = 0; band < quad_rows; band += kBand) {
    for (int64_t j = 0; j < quad_columns; j += 4) {
      for (int64_t i = band; i < std::min(band + kBand, quad_rows); i += 4) {
        TransposeQuads({from.row(i) + j, from.stride}, {to.row(j) + i, to.stride});
      }
    }
  }
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = i < quad_rows ? quad_columns : 0; j < columns; ++j) {
      to.row(j)[i] = from.row(i)[j];
    }
  }
}

void FoldRows(Matrix matrix, int64_t rows, int64_t columns) {
  for (int64_t row = 1; row < rows; ++row) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      float* sum = matrix.data + j;
      hn::StoreU(hn::Add(hn::LoadU(kFloats, sum), hn::LoadU(kFloats, matrix.row(row) + j)), kFloats,
                 sum);
    }
  }
}

const Kernels* TargetKernels() {
  static constexpr Kernels kKernels = {kLanes, Multiply, MultiplyNarrow, Copy, Transpose, FoldRows};
  return &kKernels;
}

}  // namespace
}  // namespace troupe::fused::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::fused {

HWY_EXPORT(TargetKernels);

const Kernels& BestKernels() { return *HWY_DYNAMIC_DISPATCH(TargetKernels)(); }

}  // namespace troupe::fused
#endif
