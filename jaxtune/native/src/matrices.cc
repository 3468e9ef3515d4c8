// A product is built from tiles of c that stay in registers, and panels of b that stay in the
// first-level cache (Goto and van de Geijn 2008).
#include "matrices.h"

namespace {

constexpr Index kTileRows = 6, kTileVectors = kRegisters / 8;
constexpr Index kPanelColumns = kTileVectors * kLanes;
constexpr Index kPanelRows = kPanelColumns > 16 ? 128 : 256;
// So few columns would leave most of a vector empty. A network's head is often that narrow.
constexpr Index kNarrow = kLanes / 4;
constexpr Index kNarrowLength = 1024;
// Rows of a that lie further apart than so many floats are seldom all in the cache.
constexpr Index kFar = 129;

// What a product is added to: a bias, whose step is 0, or the sums so far. Null is zeros.
struct Start {
  const float* data;
  Index row_step;

  Start from(Index row, Index column) const {
    return {data ? data + row * row_step + column : nullptr, row_step};
  }
};

// Rows of c from `row` on. Those of b must be padded to whole vectors. Inlined, its loop would
// lose registers to the loops around it.
template <Index Rows, Index Vectors>
[[gnu::noinline]] void multiply_tile(const Matrix& a, const Matrix& b, Start start, const Matrix& c,
                                     Index row) {
  const Index in_last = c.columns - (Vectors - 1) * kLanes;
  Floats sums[Rows][Vectors] = {};
  if (start.data) {
#pragma GCC unroll 6
    for (Index r = 0; r < Rows; r++)
#pragma GCC unroll 4
      for (Index v = 0; v < Vectors; v++)
        sums[r][v] = load(start.data + (row + r) * start.row_step + v * kLanes,
                          v + 1 < Vectors ? kLanes : in_last);
  }

  const float *left = a.at(row, 0), *right = b.data;
  const auto add_next = [&]() __attribute__((always_inline)) {
    Floats of_b[Vectors];
#pragma GCC unroll 4
    for (Index v = 0; v < Vectors; v++) of_b[v] = load(right + v * kLanes);
#pragma GCC unroll 6
    for (Index r = 0; r < Rows; r++)
#pragma GCC unroll 4
      for (Index v = 0; v < Vectors; v++) sums[r][v] += left[r * a.row_step] * of_b[v];
    left += a.column_step;
    right += b.row_step;
  };
  if (Rows < kTileRows || a.row_step + a.column_step <= kFar) {
#pragma GCC unroll 2
    for (Index k = b.rows; k > 0; k--) add_next();
  } else {
    // The CPU does not foresee what the next tile reads. Rows take turns in being fetched.
    const bool by_rows = a.column_step == 1;
    const Index ahead = by_rows ? Rows * a.row_step : 32, turn = by_rows ? a.row_step : 0;
    for (Index k = 0; k < b.rows; k++) {
      __builtin_prefetch(left + ahead + (k & 7) * turn, 0, 2);
      add_next();
    }
  }

  float* const to = c.at(row, 0);
  const Index step = c.row_step;
#pragma GCC unroll 6
  for (Index r = 0; r < Rows; r++)
#pragma GCC unroll 4
    for (Index v = 0; v < Vectors; v++)
      store(to + r * step + v * kLanes, sums[r][v], v + 1 < Vectors ? kLanes : in_last);
}

template <Index Vectors = kTileVectors>
void multiply_panel(const Matrix& a, const Matrix& b, Start start, const Matrix& c) {
  if constexpr (Vectors > 1) {
    if (c.columns <= (Vectors - 1) * kLanes) return multiply_panel<Vectors - 1>(a, b, start, c);
  }
  Index row = 0;
  for (; row + kTileRows <= c.rows; row += kTileRows)
    multiply_tile<kTileRows, Vectors>(a, b, start, c, row);
  for (; row + 4 <= c.rows; row += 4) multiply_tile<4, Vectors>(a, b, start, c, row);
  for (; row + 2 <= c.rows; row += 2) multiply_tile<2, Vectors>(a, b, start, c, row);
  for (; row < c.rows; row++) multiply_tile<1, Vectors>(a, b, start, c, row);
}

// With vectors along the rows of b and c.
void multiply_wide(const Matrix& a, const Matrix& b, const float* bias, const Matrix& c) {
  alignas(64) float room[kPanelRows * kPanelColumns];
  for (Index k = 0; k < b.rows; k += kPanelRows) {
    const Start start = k == 0 ? Start{bias, 0} : Start{c.data, c.row_step};
    for (Index column = 0; column < b.columns; column += kPanelColumns) {
      const Matrix panel = b.part(k, column, kPanelRows, kPanelColumns);
      const bool is_readable = panel.column_step == 1 && panel.columns % kLanes == 0;
      // Rows that lie far apart evict each other from the cache, which matters if they are reused.
      const bool is_fast = panel.rows * panel.row_step <= 8192 || a.rows <= 2 * kTileRows;
      multiply_panel(a.part(0, k, a.rows, kPanelRows),
                     is_readable && is_fast ? panel : packed(panel, room), start.from(0, column),
                     c.part(0, column, c.rows, kPanelColumns));
    }
  }
}

// The products of four rows of a with a vector, each as a vector that is yet to be summed.
inline void dot_four(const Matrix& a, Index row, const float* vector, Floats* to) {
  Floats sums[4] = {};
  by_vector(a.columns, [&](Index k, Index n) {
#pragma GCC unroll 4
    for (Index i = 0; i < 4; i++)
      sums[i] +=
          load(a.data + smaller(row + i, a.rows - 1) * a.row_step + k, n) * load(vector + k, n);
  });
#pragma GCC unroll 4
  for (Index i = 0; i < 4; i++) to[i] = sums[i];
}

// For a narrow b, with vectors along the rows of a: each entry of c is a dot product.
void multiply_by_dots(const Matrix a, const Matrix b, const float* bias, const Matrix c) {
  alignas(64) float room[kNarrowLength];
  Square products = {};
  for (Index column = 0; column < b.columns; column++) {
    const float* weights = b.at(0, column);
    if (b.row_step != 1) {
      for (Index k = 0; k < b.rows; k++) room[k] = *b.at(k, column);
      weights = room;
    }
    for (Index row = 0; row < a.rows; row += kLanes) {
      const Index rows = smaller(kLanes, a.rows - row);
      for (Index i = 0; i < rows; i += 4) dot_four(a, row + i, weights, products.rows + i);
      const Floats sums = products.sums() + (bias ? bias[column] : 0);
      for (Index i = 0; i < rows; i++) *c.at(row + i, column) = sums[i];
    }
  }
}

// For a narrow b, with vectors along the columns of a.
void multiply_transposed(const Matrix& a, const Matrix& b, const Matrix c) {
  alignas(64) float room[kNarrow * kNarrowLength];
  const Matrix transposed = Matrix::of(room, c.columns, c.rows);
  multiply_wide(b.transposed(), a.transposed(), nullptr, transposed);
  for (Index column = 0; column < c.columns; column++)
    for (Index row = 0; row < c.rows; row++) *c.at(row, column) = *transposed.at(column, row);
}

}  // namespace

Matrix packed(const Matrix b, float* room) {
  const Index step = (b.columns + kLanes - 1) / kLanes * kLanes;
  if (b.column_step == 1) {
    for (Index row = 0; row < b.rows; row++)
      for (Index column = 0; column < b.columns; column += kLanes)
        store(room + row * step + column, load(b.at(row, column), b.columns - column));
    return {room, b.rows, b.columns, step, 1};
  }
  for (Index column = 0; column < b.columns; column += kLanes) {
    for (Index row = 0; row < b.rows; row += kLanes) {
      Square square;
#pragma GCC unroll 16
      for (Index i = 0; i < kLanes; i++)
        square.rows[i] = load(b.at(row, smaller(column + i, b.columns - 1)), b.rows - row);
      square.transpose();
#pragma GCC unroll 16
      for (Index i = 0; i < kLanes; i++) store(room + (row + i) * step + column, square.rows[i]);
    }
  }
  return {room, b.rows, b.columns, step, 1};
}

void multiply(const Matrix& a, const Matrix& b, const float* bias, const Matrix& c) {
  const auto is_long = [](Index length) { return kLanes <= length && length <= kNarrowLength; };
  if (b.columns <= kNarrow && a.column_step == 1 && is_long(a.columns))
    return multiply_by_dots(a, b, bias, c);
  if (b.columns <= kNarrow && a.row_step == 1 && is_long(a.rows) && !bias)
    return multiply_transposed(a, b, c);
  multiply_wide(a, b, bias, c);
}
