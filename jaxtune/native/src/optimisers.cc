// Gradient clipping and an optimiser's step, in place, for M members with L arrays of weights.
//
// Arguments: settings [M, 6] as in `Settings`; the L gradients; the L arrays of weights; and each
// of the optimiser's moments, either as L arrays or as one that has them end to end. Results: the
// norms [M] of the mean gradients, and the weights and the moments in their own places.
#include "call.h"
#include "simd.h"

namespace {

struct Settings {
  float n_samples;  // that the gradients are summed over
  float max_norm, rate, epsilon;
  float count;  // of Adam's steps, with this one
  float goes;   // if 0, only the norm is found
};

class Step {
 public:
  Step(Call call, Index n_moments)
      : call_(call),
        leaves_(call.setting("leaves")),
        n_moments_(n_moments),
        per_moment_((call.n_arguments() - 1 - 2 * leaves_) / n_moments) {}

  Problem problem() const {
    if (leaves_ < 1 || (per_moment_ != 1 && per_moment_ != leaves_) ||
        call_.n_arguments() != 1 + 2 * leaves_ + n_moments_ * per_moment_ ||
        call_.n_results() != call_.n_arguments() - leaves_)
      return "optimiser: wrong number of arrays";
    if (!call_.argument(0).is(kFloat, members(), 6) || !call_.result(0).is(kFloat, members()))
      return "optimiser: the settings must be float32 [members, 6], and the norms [members]";
    Index total = 0;
    for (Index leaf = 0; leaf < leaves_; leaf++) {
      total += size(leaf);
      if (!gradient(leaf).has_floats(members(), size(leaf)))
        return "optimiser: a gradient must be float32 [members, ...]";
    }
    for (Index nth = 1; nth < call_.n_results(); nth++) {
      const bool is_flat = nth > leaves_ && per_moment_ == 1;
      if (!call_.result(nth).has_floats(members(), is_flat ? total : size((nth - 1) % leaves_)))
        return "optimiser: the weights and the moments must be as large as the gradients";
      if (call_.result(nth).of(0) != call_.argument(leaves_ + nth).of(0))
        return "optimiser: the weights and the moments must be aliased with their results";
    }
    return nullptr;
  }

  // `rule(settings)` gives a member's function from a vector of its gradient, and the two moments,
  // which it updates, to the direction of the step.
  template <Index Moments, class Rule>
  void take(Rule rule) const {
    for (Index member = 0; member < members(); member++) {
      Settings settings;
      memcpy(&settings, call_.argument(0).of(member), sizeof settings);
      const float norm = norm_of(member) / settings.n_samples;
      *call_.result(0).of(member) = norm;
      if (settings.goes == 0) continue;
      const Floats scale =
          at_most(1, splat(settings.max_norm / (norm + 1e-6F))) / settings.n_samples;
      const auto direction = rule(settings);

      for (Index leaf = 0, offset = 0; leaf < leaves_; offset += size(leaf++)) {
        const float* const gradients = gradient(leaf).of(member);
        float* const weights = call_.result(1 + leaf).of(member);
        float* moments[Moments];
        for (Index m = 0; m < Moments; m++) moments[m] = moment(m, member, leaf, offset);
        by_vector(size(leaf), [=](Index at, Index n) {
          Floats own[Moments];
          for (Index m = 0; m < Moments; m++) own[m] = load(moments[m] + at, n);
          const Floats step = direction(scale * load(gradients + at, n), own);
          store(weights + at, load(weights + at, n) - settings.rate * step, n);
          for (Index m = 0; m < Moments; m++) store(moments[m] + at, own[m], n);
        });
      }
    }
  }

 private:
  Index members() const { return call_.argument(0).members(); }
  Array gradient(Index leaf) const { return call_.argument(1 + leaf); }
  Index size(Index leaf) const { return gradient(leaf).size_of_each(); }

  float* moment(Index nth, Index member, Index leaf, Index offset) const {
    const Index first = 1 + leaves_ + nth * per_moment_;
    if (per_moment_ == 1) return call_.result(first).of(member) + offset;
    return call_.result(first + leaf).of(member);
  }

  float norm_of(Index member) const {
    Floats even = {}, odd = {};  // two sums, so that neither waits for itself
    for (Index leaf = 0; leaf < leaves_; leaf++) {
      const float* const gradients = gradient(leaf).of(member);
      by_vector(size(leaf), [&](Index at, Index n) {
        const Floats x = load(gradients + at, n), next = even + x * x;
        even = odd;
        odd = next;
      });
    }
    return __builtin_sqrtf(sum(even + odd));
  }

  Call call_;
  Index leaves_, n_moments_, per_moment_;
};

// With the usual decays, of 0.9 and 0.999.
Problem adam(Call call) {
  const Step step(call, 2);
  if (const Problem problem = step.problem()) return problem;
  step.take<2>([](const Settings& settings) {
    const float unbias_mean = 1 / (1 - __builtin_powf(0.9F, settings.count));
    const float unbias_square = 1 / (1 - __builtin_powf(0.999F, settings.count));
    return [=](Floats gradient, Floats* moments) {
      moments[0] = 0.9F * moments[0] + 0.1F * gradient;
      moments[1] = 0.999F * moments[1] + 0.001F * (gradient * gradient);
      return unbias_mean * moments[0] / (root(unbias_square * moments[1]) + settings.epsilon);
    };
  });
  return nullptr;
}

// With a decay of 0.99.
Problem rms_prop(Call call) {
  const Step step(call, 1);
  if (const Problem problem = step.problem()) return problem;
  const bool is_inside = call.setting("epsilon_in_root") == 1;
  step.take<1>([=](const Settings& settings) {
    const float inside = is_inside ? settings.epsilon : 0, outside = settings.epsilon - inside;
    return [=](Floats gradient, Floats* moments) {
      moments[0] = 0.99F * moments[0] + 0.01F * (gradient * gradient);
      return gradient / (root(moments[0] + inside) + outside);
    };
  });
  return nullptr;
}

}  // namespace

EXPORT_KERNEL(adam)
EXPORT_KERNEL(rms_prop)
