// Generalised advantage estimation, as `Kernels.advantages` in learners/parts/kernels.py.
#include "call.h"

namespace {

// Arguments, for S steps of E environments: reward, value, ended and bootstrap [M, S, E]; the value
// and the advantage of the step after those [M, E]; and gamma and lambda [M, 2].
// Result: the advantages [M, S, E].
Problem advantages(Call call) {
  if (call.n_arguments() != 7 || call.n_results() != 1) return "advantages: wrong number of arrays";
  const Array result = call.result(0);
  const Index members = result.members(), steps = result.length(0), envs = result.length(1);
  bool fits = result.is(kFloat, members, steps, envs) && call.argument(6).is(kFloat, members, 2);
  for (Index nth = 0; nth < 4; nth++)
    fits = fits && call.argument(nth).is(nth == 2 ? kFlag : kFloat, members, steps, envs);
  for (Index nth = 4; nth < 6; nth++) fits = fits && call.argument(nth).is(kFloat, members, envs);
  if (!fits)
    return "advantages: the arrays must all be of the same members, steps and environments";

  for (Index member = 0; member < members; member++) {
    const auto own = [&](Index nth) -> const float* { return call.argument(nth).of(member); };
    const float *reward = own(0), *value = own(1), *bootstrap = own(3);
    const float *next_value = own(4), *next_advantage = own(5);
    const float gamma = own(6)[0], lambda = own(6)[1];
    const bool* const ended = call.argument(2).of<bool>(member);
    float* const advantage = result.of(member);
    for (Index step = steps - 1; step >= 0; step--) {
      for (Index env = 0, at = step * envs; env < envs; env++, at++) {
        const float future =
            ended[at] ? bootstrap[at] : next_value[env] + lambda * next_advantage[env];
        advantage[at] = reward[at] + gamma * future - value[at];
      }
      next_value = value + step * envs;
      next_advantage = advantage + step * envs;
    }
  }
  return nullptr;
}

}  // namespace

EXPORT_KERNEL(advantages)
