// An MLP's forward and backward passes, for M members with B samples each. Both start with the
// arguments x [M, B, inputs], and each layer's weights [M, inputs, outputs] and bias [M, outputs].
#include "activations.h"
#include "call.h"
#include "matrices.h"
#include "sparse.h"

namespace {

// Up to this width, a layer's weights and a block of samples fit in the first-level cache together.
constexpr Index kSmallLayer = 64, kBlock = 48;

struct Mlp {
  Call call;
  Index layers, members = call.argument(0).members(), batch = call.argument(0).length(0);
  Index setting = call.setting("activation");

  Activation activation() const { return Activation(setting); }
  Array weights(Index layer) const { return call.argument(1 + 2 * layer); }
  Array bias(Index layer) const { return call.argument(2 + 2 * layer); }
  Index inputs(Index layer) const { return weights(layer).length(0); }
  Index outputs(Index layer) const { return weights(layer).length(1); }

  Matrix weights_of(Index member, Index layer) const {
    return Matrix::of(weights(layer).of(member), inputs(layer), outputs(layer));
  }

  // The floats that the forward pass keeps of a hidden layer: its values, and any slopes.
  Index kept(Index layer) const {
    return batch * outputs(layer) * (1 + keeps_slopes(activation()));
  }
  Index kept() const {
    Index size = 0;
    for (Index layer = 0; layer + 1 < layers; layer++) size += kept(layer);
    return size;
  }

  Index widest_hidden() const {
    Index widest = 0;
    for (Index layer = 1; layer < layers; layer++)
      if (inputs(layer) > widest) widest = inputs(layer);
    return widest;
  }

  Problem problem() const {
    if (setting < 0 || setting > Index(Activation::kLeakyRelu)) return "mlp: unknown activation";
    Index width = inputs(0);
    if (batch < 1 || width < 1 || !call.argument(0).is(kFloat, members, batch, width))
      return "mlp: x must be float32 [members, batch, inputs], and not empty";
    for (Index layer = 0; layer < layers; width = outputs(layer++)) {
      if (outputs(layer) < 1 || !weights(layer).is(kFloat, members, width, outputs(layer)))
        return "mlp: a layer's weights must be float32 [members, inputs, outputs]";
      if (!bias(layer).is(kFloat, members, outputs(layer)))
        return "mlp: a layer's bias must be float32 [members, outputs]";
    }
    return nullptr;
  }
};

// The product for a layer's inputs. Only observations can be expected to be mostly zeros.
auto product_for(Index layer, const Matrix& inputs) {
  return layer == 0 && is_sparse(inputs) ? multiply_sparse : multiply;
}

// Takes `count` samples of a member, from `first` on, through all layers.
void forward(const Mlp& mlp, Index member, Index first, Index count, float* hidden) {
  const auto rows_of = [&](float* data, Index columns) {
    return Matrix::of(data, mlp.batch, columns).part(first, 0, count, columns);
  };
  Matrix in = rows_of(mlp.call.argument(0).of(member), mlp.inputs(0));
  for (Index layer = 0; layer < mlp.layers; layer++) {
    const bool is_head = layer + 1 == mlp.layers;
    const Matrix out =
        rows_of(is_head ? mlp.call.result(0).of(member) : hidden, mlp.outputs(layer));
    product_for(layer, in)(in, mlp.weights_of(member, layer), mlp.bias(layer).of(member), out);
    if (is_head) break;
    activate(mlp.activation(), out.data, out.size(), mlp.batch * out.columns);
    hidden += mlp.kept(layer);
    in = out;
  }
}

// Results: y [M, B, outputs], and the hidden layers [M, kept]. If nothing will read those, all
// members share one row of them, which then stays in the cache.
Problem mlp_forward(Call call) {
  if (call.n_arguments() < 3 || call.n_arguments() % 2 != 1 || call.n_results() != 2)
    return "mlp_forward: wrong number of arrays";
  const Mlp mlp{call, call.n_arguments() / 2};
  if (const Problem problem = mlp.problem()) return problem;
  const Array kept = call.result(1);
  const bool is_shared = kept.members() == 1;
  if (!call.result(0).is(kFloat, mlp.members, mlp.batch, mlp.outputs(mlp.layers - 1)) ||
      !kept.is(kFloat, is_shared ? 1 : mlp.members, mlp.kept()))
    return "mlp_forward: the results do not fit the layers";

  const bool is_small = mlp.inputs(0) <= kSmallLayer && mlp.widest_hidden() <= kSmallLayer;
  const Index block = is_small ? kBlock : mlp.batch;
  for (Index member = 0; member < mlp.members; member++)
    for (Index first = 0; first < mlp.batch; first += block)
      forward(mlp, member, first, block, kept.of(is_shared ? 0 : member));
  return nullptr;
}

// A bias's gradient, if it is wanted. The rows of a later block add to it.
void sum_rows(const Matrix& matrix, float* to, bool adds = false) {
  if (!to) return;
  by_vector(matrix.columns, [=](Index column, Index n) {
    const float* const from = matrix.data + column;
    Floats sums[4] = {};  // so that none waits for itself
    if (adds) sums[0] = load(to + column, n);
    Index row = 0;
    for (; row + 4 <= matrix.rows; row += 4) {
#pragma GCC unroll 4
      for (Index i = 0; i < 4; i++) sums[i] += load(from + (row + i) * matrix.row_step, n);
    }
    for (; row < matrix.rows; row++) sums[0] += load(from + row * matrix.row_step, n);
    store(to + column, (sums[0] + sums[1]) + (sums[2] + sums[3]), n);
  });
}

// From the gradient `after` a layer to that `before` the activation which gave its inputs,
// `hidden`.
void step_back(Activation activation, const Matrix& weights, const Matrix& hidden,
               const Matrix& after, const Matrix& before, float* of_bias_before) {
  alignas(64) float room[kSmallLayer * kSmallLayer];
  const bool is_small = weights.rows <= kSmallLayer && weights.columns <= kSmallLayer;
  const Matrix transposed = is_small ? packed(weights.transposed(), room) : weights.transposed();
  const Index block = is_small ? kBlock : after.rows;
  for (Index first = 0; first < after.rows; first += block) {
    const Matrix rows = before.part(first, 0, block, before.columns);
    multiply(after.part(first, 0, block, after.columns), transposed, nullptr, rows);
    backpropagate(activation, hidden.at(first, 0), rows.size(), hidden.size(), rows.data);
    sum_rows(rows, of_bias_before, first > 0);
  }
}

void backward(const Mlp& mlp, Index member) {
  const Call& call = mlp.call;
  const auto wanted = [&](Index nth) {
    return call.result(nth).size_of_each() ? call.result(nth).of(member) : nullptr;
  };
  const Index last = call.n_arguments() - 1;
  const Array scratch = call.result(call.n_results() - 1);
  float* hidden = call.argument(last - 1).of(member) + mlp.kept();
  Matrix after = Matrix::of(call.argument(last).of(member), mlp.batch, mlp.outputs(mlp.layers - 1));
  sum_rows(after, wanted(2 * mlp.layers));

  for (Index layer = mlp.layers - 1; layer >= 0; layer--) {
    const Matrix weights = mlp.weights_of(member, layer);
    const auto like_inputs = [&](float* data) { return Matrix::of(data, mlp.batch, weights.rows); };
    if (layer > 0) hidden -= mlp.kept(layer - 1);
    const Matrix in = like_inputs(layer > 0 ? hidden : call.argument(0).of(member));
    if (float* const to = wanted(1 + 2 * layer)) {
      const Matrix of_weights = Matrix::of(to, weights.rows, weights.columns);
      product_for(layer, in)(in.transposed(), after, nullptr, of_weights);
    }
    if (layer > 0) {
      const Matrix before = like_inputs(scratch.of(0) + layer % 2 * scratch.length(1));
      step_back(mlp.activation(), weights, in, after, before, wanted(2 * layer));
      after = before;
    } else if (float* const to = wanted(0)) {
      multiply(after, weights.transposed(), nullptr, like_inputs(to));
    }
  }
}

// Further arguments: what the forward pass has kept, and the gradient of y.
// Results: a gradient for x and for each of the weights and biases, or [M, 0] for one that is not
// wanted; and scratch space [1, 2, B × the widest hidden layer].
Problem mlp_backward(Call call) {
  const Index n_gradients = call.n_arguments() - 2;
  if (n_gradients < 3 || n_gradients % 2 != 1 || call.n_results() != n_gradients + 1)
    return "mlp_backward: wrong number of arrays";
  const Mlp mlp{call, n_gradients / 2};
  if (const Problem problem = mlp.problem()) return problem;
  const Array kept = call.argument(n_gradients), of_y = call.argument(n_gradients + 1);
  if (!kept.is(kFloat, mlp.members, mlp.kept()) ||
      !of_y.is(kFloat, mlp.members, mlp.batch, mlp.outputs(mlp.layers - 1)) ||
      !call.result(n_gradients).is(kFloat, 1, 2, mlp.batch * mlp.widest_hidden()))
    return "mlp_backward: the arrays do not fit the layers";
  for (Index nth = 0; nth < n_gradients; nth++) {
    const Array gradient = call.result(nth);
    if (gradient.size_of_each() &&
        !gradient.has_floats(mlp.members, call.argument(nth).size_of_each()))
      return "mlp_backward: a gradient must be as large as its argument";
  }
  for (Index member = 0; member < mlp.members; member++) backward(mlp, member);
  return nullptr;
}

}  // namespace

EXPORT_KERNEL(mlp_forward)
EXPORT_KERNEL(mlp_backward)
