// The built-in activations, as accurate as XLA's. Comparisons are written so that NaN stays NaN.
#pragma once

#include "simd.h"

// In the order of _BY_NUMBER in mlp.py.
enum class Activation : int8_t { kTanh, kRelu, kGelu, kElu, kLeakyRelu };

// first + x (second + x (third + ...))
template <class... Rest>
inline Floats polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0)
    return splat(first);
  else
    return first + x * polynomial(x, rest...);
}

// A minimax ratio of polynomials, whose error is below that of rounding.
inline Floats tanh_of(Floats x) {
  constexpr float kLimit = 8.9F;
  x = at_most(kLimit, at_least(-kLimit, x));
  const Floats s = x * x;
  return quotient(
      x * polynomial(s, 1, 1.338398037e-1F, 3.498996201e-3F, 2.066126466e-5F, 1.341982492e-8F),
      polynomial(s, 1, 4.671730186e-1F, 2.589020684e-2F, 3.291038578e-4F, 7.804730583e-7F));
}

// e^x for x <= 0, as power × (1 + rest), from which e^x - 1 follows without cancellation.
struct Exponential {
  Floats power, rest;

  explicit Exponential(Floats x) {
    x = at_least(-88, x);  // where the power becomes 0
    // Adding 1.5 × 2^23 rounds, and leaves the integer in the lowest bits.
    const Floats shifted = x * 1.44269504F + 12582912.0F, n = shifted - 12582912.0F;
    const Floats r = x - n * 0.693145752F - n * 1.42860677e-6F;  // x - n ln 2
    power = Floats((Words(shifted) + 127) << 23);
    rest = r * polynomial(r, 1, 1 / 2.F, 1 / 6.F, 1 / 24.F, 1 / 120.F, 1 / 720.F, 1 / 5040.F);
  }
  Floats value() const { return power * rest + power; }
  Floats minus_one() const { return power * rest + (power - 1); }
};

// The standard normal distribution at x (Abramowitz and Stegun, 26.2.17).
struct Normal {
  Floats density, cumulative;

  explicit Normal(Floats x) {
    const Floats t = 1 / (1 + 0.2316419F * (x < 0 ? -x : x));
    density = 0.39894228F * Exponential(-0.5F * x * x).value();
    const Floats tail =
        density * t *
        polynomial(t, 0.319381530F, -0.356563782F, 1.781477937F, -1.821255978F, 1.330274429F);
    cumulative = x < 0 ? tail : 1 - tail;
  }
};

// GELU's slopes do not follow from its values, so they are kept `to_slopes` floats after those.
inline bool keeps_slopes(Activation activation) { return activation == Activation::kGelu; }

inline void activate(Activation activation, float* values, Index size, Index to_slopes) {
  const auto apply = [=](auto function) {
    by_vector(size,
              [=](Index at, Index n) { store(values + at, function(load(values + at, n)), n); });
  };
  switch (activation) {
    case Activation::kTanh:
      return apply([](Floats x) { return tanh_of(x); });
    case Activation::kRelu:
      return apply([](Floats x) { return at_least(0, x); });
    case Activation::kElu:
      return apply([](Floats x) { return x > 0 ? x : Exponential(at_most(0, x)).minus_one(); });
    case Activation::kLeakyRelu:
      return apply([](Floats x) { return x >= 0 ? x : 0.01F * x; });
    case Activation::kGelu:
      return by_vector(size, [=](Index at, Index n) {
        const Floats x = load(values + at, n);
        const Normal normal(x);
        store(values + at, x * normal.cumulative, n);
        store(values + to_slopes + at, normal.cumulative + x * normal.density, n);
      });
  }
}

// Takes a `gradient` back through `activate`, in place, given what that has stored.
inline void backpropagate(Activation activation, const float* values, Index size, Index to_slopes,
                          float* gradient) {
  const auto apply = [=](const float* kept, auto function) {
    by_vector(size, [=](Index at, Index n) {
      store(gradient + at, function(load(kept + at, n), load(gradient + at, n)), n);
    });
  };
  switch (activation) {
    case Activation::kTanh:
      return apply(values, [](Floats y, Floats g) { return g * (1 - y * y); });
    case Activation::kRelu:
      return apply(values, [](Floats y, Floats g) { return y > 0 ? g : Floats{}; });
    case Activation::kElu:
      return apply(values, [](Floats y, Floats g) { return y > 0 ? g : g * (y + 1); });
    case Activation::kLeakyRelu:
      return apply(values, [](Floats y, Floats g) { return y >= 0 ? g : 0.01F * g; });
    case Activation::kGelu:
      return apply(values + to_slopes, [](Floats slope, Floats g) { return g * slope; });
  }
}
