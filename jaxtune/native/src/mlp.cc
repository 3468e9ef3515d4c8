// An MLP's forward and backward passes, for M members with B samples each. Both start with the
// arguments x [M, B, inputs], and each layer's weights [M, inputs, outputs] and bias [M, outputs].
#include "activations.h"
#include "call.h"
#include "matrices.h"

namespace {

struct Mlp {
  Call call;
  Index layers, members = call.argument(0).members(), batch = call.argument(0).length(0);
  Activation activation = Activation(call.setting("activation"));

  Array weights(Index layer) const { return call.argument(1 + 2 * layer); }
  Array bias(Index layer) const { return call.argument(2 + 2 * layer); }
  Index inputs(Index layer) const { return weights(layer).length(0); }
  Index outputs(Index layer) const { return weights(layer).length(1); }

  Matrix weights_of(Index member, Index layer) const {
    return Matrix::of(weights(layer).of(member), inputs(layer), outputs(layer));
  }

  // The floats that the forward pass keeps of a hidden layer, and of all.
  Index kept(Index layer) const {
    return batch * outputs(layer) * (activation == Activation::kGelu ? 2 : 1);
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
    if (call.setting("activation") < 0 || call.setting("activation") > Index(Activation::kLeakyRelu))
      return "mlp: unknown activation";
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

// Results: y [M, B, outputs], and the hidden layers [M, kept]. If nothing will read those, all
// members share one row of them, which then stays in the cache.
Problem mlp_forward(Call call) {
  if (call.n_arguments() < 3 || call.n_arguments() % 2 != 1 || call.n_results() != 2)
    return "mlp_forward: wrong number of arrays";
  const Mlp mlp{call, call.n_arguments() / 2};
  if (const Problem problem = mlp.problem()) return problem;
  const Array y = call.result(0), kept = call.result(1);
  const bool is_shared = kept.members() == 1;
  if (!y.is(kFloat, mlp.members, mlp.batch, mlp.outputs(mlp.layers - 1)) ||
      !kept.is(kFloat, is_shared ? 1 : mlp.members, mlp.kept()))
    return "mlp_forward: the results do not fit the layers";

  for (Index member = 0; member < mlp.members; member++) {
    Matrix in = Matrix::of(call.argument(0).of(member), mlp.batch, mlp.inputs(0));
    float* hidden = kept.of(is_shared ? 0 : member);
    for (Index layer = 0; layer < mlp.layers; layer++) {
      const bool is_head = layer + 1 == mlp.layers;
      const Matrix out = Matrix::of(is_head ? y.of(member) : hidden, mlp.batch, mlp.outputs(layer));
      multiply(in, mlp.weights_of(member, layer), mlp.bias(layer).of(member), out);
      if (is_head) break;
      activate(mlp.activation, out.data, out.size());
      hidden += mlp.kept(layer);
      in = out;
    }
  }
  return nullptr;
}

void sum_rows(const Matrix& rows, float* sums) {
  float one = 1;
  multiply({&one, 1, rows.rows, 0, 0}, rows, nullptr, Matrix::of(sums, 1, rows.columns));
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
  const Array scratch = call.result(n_gradients);
  if (!kept.is(kFloat, mlp.members, mlp.kept()) ||
      !of_y.is(kFloat, mlp.members, mlp.batch, mlp.outputs(mlp.layers - 1)) ||
      !scratch.is(kFloat, 1, 2, mlp.batch * mlp.widest_hidden()))
    return "mlp_backward: the arrays do not fit the layers";
  const auto is_wanted = [call](Index nth) { return call.result(nth).size_of_each() > 0; };
  for (Index nth = 0; nth < n_gradients; nth++)
    if (is_wanted(nth) &&
        !call.result(nth).has_floats(mlp.members, call.argument(nth).size_of_each()))
      return "mlp_backward: a gradient must be as large as its argument";

  for (Index member = 0; member < mlp.members; member++) {
    Matrix gradient = Matrix::of(of_y.of(member), mlp.batch, mlp.outputs(mlp.layers - 1));
    float* hidden = kept.of(member) + mlp.kept();
    for (Index layer = mlp.layers - 1; layer >= 0; layer--) {
      const Matrix weights = mlp.weights_of(member, layer);
      if (layer > 0) hidden -= mlp.kept(layer - 1);
      const Matrix in =
          Matrix::of(layer > 0 ? hidden : call.argument(0).of(member), mlp.batch, weights.rows);
      if (is_wanted(1 + 2 * layer)) {
        float* const to = call.result(1 + 2 * layer).of(member);
        multiply(in.transposed(), gradient, nullptr, Matrix::of(to, weights.rows, weights.columns));
      }
      if (is_wanted(2 + 2 * layer)) sum_rows(gradient, call.result(2 + 2 * layer).of(member));
      if (layer == 0 && !is_wanted(0)) break;

      float* const to = layer > 0 ? scratch.of(0) + layer % 2 * scratch.length(1) : call.result(0).of(member);
      const Matrix before = Matrix::of(to, mlp.batch, weights.rows);
      multiply(gradient, weights.transposed(), nullptr, before);
      if (layer > 0) backpropagate(mlp.activation, hidden, before.data, before.size());
      gradient = before;
    }
  }
  return nullptr;
}

}  // namespace

EXPORT_KERNEL(mlp_forward)
EXPORT_KERNEL(mlp_backward)
