// The matrix product where a is mostly zeros, as one-hot observations and views of a grid are.
#pragma once

#include "matrices.h"

// Calls `visit(column)` for each entry of a contiguous row that is not 0.
template <class Visit>
inline void for_nonzeros(const float* row, Index length, Visit visit) {
  for (Index first = 0; first < length; first += 64) {
    uint64_t bits = 0;
    by_vector(smaller(64, length - first),
              [&](Index at, Index n) { bits |= nonzero_bits(load(row + first + at, n)) << at; });
    for (; bits; bits &= bits - 1) visit(first + __builtin_ctzll(bits));
  }
}

// Whether skipping the zeros of x [batch, inputs] pays, to judge by a few of its rows.
inline bool is_sparse(const Matrix& x) {
  constexpr Index kSampled = 8;
  if (x.rows < 2 * kSampled || x.columns < 64) return false;
  Index nonzeros = 0;
  for (Index nth = 0; nth < kSampled; nth++)
    for_nonzeros(x.at(nth * x.rows / kSampled, 0), x.columns, [&](Index) { nonzeros++; });
  return nonzeros * 12 < kSampled * x.columns;
}

inline bool is_finite(const Matrix& contiguous) {
  Ints not_finite = {};
  by_vector(contiguous.size(), [&](Index at, Index n) {
    const Floats x = load(contiguous.data + at, n);
    not_finite |= x - x != 0;
  });
  return !nonzero_bits(not_finite ? splat(1) : splat(0));
}

// As `multiply`, for an a that is x or its transpose. All three lie contiguous in memory.
inline void multiply_sparse(const Matrix& a, const Matrix& b, const float* bias, const Matrix& c) {
  // Zero times infinity is NaN, and must stay so.
  if (b.columns < kLanes || !is_finite(b)) return multiply(a, b, bias, c);
  for (Index row = 0; row < c.rows; row++)
    by_vector(c.columns, [=](Index at, Index n) {
      store(c.at(row, 0) + at, bias ? load(bias + at, n) : Floats{}, n);
    });

  const bool is_transposed = a.column_step != 1;
  const Matrix x = is_transposed ? a.transposed() : a;
  for (Index sample = 0; sample < x.rows; sample++) {
    const float* const inputs = x.at(sample, 0);
    for_nonzeros(inputs, x.columns, [=](Index input) {
      const float *from = b.at(is_transposed ? sample : input, 0), scale = inputs[input];
      float* const to = c.at(is_transposed ? input : sample, 0);
      by_vector(c.columns, [to, from, scale](Index at, Index n) {
        store(to + at, load(to + at, n) + scale * load(from + at, n), n);
      });
    });
  }
}
