// The matrix product, for the shapes of small networks.
#pragma once

#include "simd.h"

// A view of floats. One of its two steps is 1.
struct Matrix {
  float* data;
  Index rows, columns, row_step, column_step;

  static Matrix of(float* data, Index rows, Index columns) {
    return {data, rows, columns, columns, 1};
  }
  float* at(Index row, Index column) const { return data + row * row_step + column * column_step; }
  Index size() const { return rows * columns; }
  Matrix transposed() const { return {data, columns, rows, column_step, row_step}; }

  // From a place on, and at most so large.
  Matrix part(Index row, Index column, Index most_rows, Index most_columns) const {
    return {at(row, column), smaller(most_rows, rows - row),
            smaller(most_columns, columns - column), row_step, column_step};
  }
};

// c = a b, plus a `bias` in each row if that is not null. The rows of c are contiguous.
void multiply(const Matrix& a, const Matrix& b, const float* bias, const Matrix& c);

// A copy of b with contiguous rows. Its `room` must hold both sides, rounded up to whole vectors.
Matrix packed(Matrix b, float* room);
