// Vectors of the widest kind that the compiler was asked for. No other file names an instruction.
#pragma once

#include <stdint.h>
#include <string.h>

#ifdef __aarch64__
#include <arm_neon.h>
#else
#include <immintrin.h>
#endif

using Index = int64_t;

inline Index smaller(Index a, Index b) { return a < b ? a : b; }

// Each instruction set gives:
//   kLanes       the floats in a vector
//   kRegisters   the vectors that stay in registers
//   load_first   the first n < kLanes floats, and zeros; it reads no others
//   store_first  the reverse
//   interleaved  a0 b0 a1 b1 ..., as two vectors
//   nonzero_bits a bit for each lane that is not 0
//   at_least     and at_most, which clip, and keep NaN
//   quotient     a / b, for a finite b of at least 1
//   root         the square root

#if defined(__AVX512F__)
constexpr Index kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr Index kLanes = 8, kRegisters = 16;
#else
constexpr Index kLanes = 4, kRegisters = 32;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

struct Pair {
  Floats low, high;
};

inline Floats splat(float x) { return x - Floats{}; }

#if defined(__AVX512F__)

inline Floats load_first(const float* from, Index n) {
  return _mm512_maskz_loadu_ps((1U << n) - 1, from);
}
inline void store_first(float* to, Index n, Floats x) {
  _mm512_mask_storeu_ps(to, (1U << n) - 1, x);
}
inline Pair interleaved(Floats a, Floats b) {
  const Ints low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
  return {_mm512_permutex2var_ps(a, __m512i(low), b),
          _mm512_permutex2var_ps(a, __m512i(low + 8), b)};
}
inline uint64_t nonzero_bits(Floats x) { return _mm512_cmp_ps_mask(x, Floats{}, _CMP_NEQ_UQ); }
inline Floats at_least(float low, Floats x) { return _mm512_max_ps(splat(low), x); }
inline Floats at_most(float high, Floats x) { return _mm512_min_ps(splat(high), x); }
// For these two, an estimate and a step of Newton's method beat the exact instruction.
inline Floats quotient(Floats a, Floats b) {
  const Floats inverse = _mm512_rcp14_ps(b), estimate = a * inverse;
  return estimate + inverse * (a - b * estimate);
}
inline Floats root(Floats x) {
  const Floats inverse = _mm512_rsqrt14_ps(x), estimate = x * inverse;
  const Floats better = estimate + 0.5F * inverse * (x - estimate * estimate);
  return better == better ? better : x;  // 0 and infinity are their own roots
}

#elif defined(__AVX2__)

inline __m256i first_lanes(Index n) { return __m256i(Ints{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(n)); }
inline Floats load_first(const float* from, Index n) {
  return _mm256_maskload_ps(from, first_lanes(n));
}
inline void store_first(float* to, Index n, Floats x) {
  _mm256_maskstore_ps(to, first_lanes(n), x);
}
inline Pair interleaved(Floats a, Floats b) {
  const Floats low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
  return {_mm256_permute2f128_ps(low, high, 0x20), _mm256_permute2f128_ps(low, high, 0x31)};
}
inline uint64_t nonzero_bits(Floats x) { return _mm256_movemask_ps(Floats(x != 0)); }
inline Floats at_least(float low, Floats x) { return _mm256_max_ps(splat(low), x); }
inline Floats at_most(float high, Floats x) { return _mm256_min_ps(splat(high), x); }
inline Floats quotient(Floats a, Floats b) { return a / b; }
inline Floats root(Floats x) { return _mm256_sqrt_ps(x); }

#else

inline Floats load_first(const float* from, Index n) {
  return Floats{n > 0 ? from[0] : 0, n > 1 ? from[1] : 0, n > 2 ? from[2] : 0, 0};
}
inline void store_first(float* to, Index n, Floats x) {
  for (Index lane = 0; lane < kLanes; lane++)
    if (lane < n) to[lane] = x[lane];
}
inline Pair interleaved(Floats a, Floats b) { return {vzip1q_f32(a, b), vzip2q_f32(a, b)}; }
inline uint64_t nonzero_bits(Floats x) {
  return vaddvq_s32(int32x4_t((x != 0) & Ints{1, 2, 4, 8}));
}
inline Floats at_least(float low, Floats x) { return vmaxq_f32(splat(low), x); }
inline Floats at_most(float high, Floats x) { return vminq_f32(splat(high), x); }
inline Floats quotient(Floats a, Floats b) { return a / b; }
inline Floats root(Floats x) { return vsqrtq_f32(x); }

#endif

// A vector of the floats at `from`, of which only `n` exist.
inline Floats load(const float* from, Index n = kLanes) {
  if (n < kLanes) return load_first(from, n);
  Floats x;
  memcpy(&x, from, sizeof x);
  return x;
}

inline void store(float* to, Floats x, Index n = kLanes) {
  if (n < kLanes) return store_first(to, n, x);
  memcpy(to, &x, sizeof x);
}

// Calls `visit(at, n)` for the whole vectors of an array, and then for the rest.
template <class Visit>
inline void by_vector(Index size, Visit visit) {
  Index at = 0;
  for (; at + kLanes <= size; at += kLanes) visit(at, kLanes);
  if (at < size) visit(at, size - at);
}

inline float sum(Floats x) {
  float total = 0;
  for (Index lane = 0; lane < kLanes; lane++) total += x[lane];
  return total;
}

// A square of floats, as its rows.
struct Square {
  Floats rows[kLanes];

  void transpose() {
#pragma GCC unroll 4
    for (Index round = 1; round < kLanes; round *= 2) {
      const Square before = *this;
#pragma GCC unroll 8
      for (Index i = 0; i < kLanes / 2; i++) {
        const Pair pair = interleaved(before.rows[i], before.rows[i + kLanes / 2]);
        rows[2 * i] = pair.low;
        rows[2 * i + 1] = pair.high;
      }
    }
  }

  // The sum of each row.
  Floats sums() const {
    Square rest = *this;
#pragma GCC unroll 4
    for (Index half = kLanes / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
      for (Index i = 0; i < half; i++) {
        const Pair pair = interleaved(rest.rows[i], rest.rows[i + half]);
        rest.rows[i] = pair.low + pair.high;
      }
    }
    return rest.rows[0];
  }
};
