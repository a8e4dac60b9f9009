// Activations and their gradients on vectors. Highway includes this file once for each target.
// All of them select by comparison, because what Min and Max do with NaN depends on the CPU.

#if defined(TROUPE_ACTIVATIONS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_ACTIVATIONS_INL_H_
#undef TROUPE_ACTIVATIONS_INL_H_
#else
#define TROUPE_ACTIVATIONS_INL_H_
#endif

#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace troupe::fused::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

HWY_INLINE Vector Splat(float value) { return hn::Set(Floats(), value); }

HWY_INLINE Vector Relu(Vector x) { return hn::IfThenZeroElse(hn::Lt(x, Splat(0)), x); }

// x P(x^2) / Q(x^2), a minimax fit up to the point where the result jumps to exactly 1. The error
// is below 1e-6.
HWY_INLINE Vector Tanh(Vector x) {
  constexpr float kSaturation = 7.5F;
  const Vector constant = Splat(3807519.52F);
  const Vector square = hn::Mul(x, x);
  Vector p = hn::MulAdd(square, Splat(45.4637165F), Splat(11411.2849F));
  p = hn::MulAdd(square, p, Splat(493761.215F));
  p = hn::MulAdd(square, p, constant);
  Vector q = hn::Add(square, Splat(933.807839F));  // A monic Q spares the multipliers.
  q = hn::MulAdd(square, q, Splat(91389.6958F));
  q = hn::MulAdd(square, q, Splat(1762932.01F));
  q = hn::MulAdd(square, q, constant);
  const auto saturated = hn::Gt(square, Splat(kSaturation * kSaturation));
  return hn::IfThenElse(saturated, hn::CopySignToAbs(Splat(1), x), hn::Div(hn::Mul(x, p), q));
}

HWY_INLINE Vector Elu(Vector x) {
  constexpr float kSaturation = -20;  // Below it, exp(x) - 1 rounds to -1.
  const auto negative = hn::Lt(x, Splat(0));
  const Vector bounded = hn::Max(hn::IfThenElseZero(negative, x), Splat(kSaturation));
  return hn::IfThenElse(negative, hn::Expm1(Floats(), bounded), x);
}

// Each takes the gradient at an activation's output `y` back to its input.

HWY_INLINE Vector ReluGradient(Vector gradient, Vector y) {
  return hn::IfThenZeroElse(hn::Le(y, Splat(0)), gradient);
}

HWY_INLINE Vector TanhGradient(Vector gradient, Vector y) {
  return hn::Mul(gradient, hn::NegMulAdd(y, y, Splat(1)));
}

HWY_INLINE Vector EluGradient(Vector gradient, Vector y) {
  return hn::IfThenElse(hn::Gt(y, Splat(0)), gradient, hn::MulAdd(gradient, y, gradient));
}

}  // namespace troupe::fused::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
