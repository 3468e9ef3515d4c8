"""An environment, a learner and search algorithms as a user wrote them for 0.2.0. Never edit it."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxtune as jt


class Shelf(jt.Env):
    """Take three of four items, each once. They are worth what the observation says."""

    observation_space = jt.Box(0, 1, (4,))
    action_space = jt.Discrete(4)
    max_steps = 3

    def __init__(self, bonus=0.0):
        self.bonus = bonus

    def reset(self, key, params):
        worth = jax.random.uniform(key, (4,), minval=0.1)
        return worth, worth

    def action_masks(self, state, params):
        return state > 0

    def step(self, key, state, action, params):
        left = state.at[action].set(0)
        return jt.Step(left, left, state[action] * (1 + self.bonus * action), False)


class Greedy(jt.Learner):
    """Learns each action's reward from a replay buffer, and obeys masks."""

    uses_replay, loss_names = True, ("error", "rows", "newest", "full")
    hyperparameters = (
        jt.Hyperparameter("n_envs", "structure", int, 2, "Environments."),
        jt.Hyperparameter("n_steps", "loop", int, 4, "Steps between updates."),
        jt.Hyperparameter("buffer_size", "loop", int, 24, "Rows to draw from."),
        jt.Hyperparameter("learning_rate", "value", float, 0.1, "The step size.", low=0),
    )

    def __init__(self, observation_space, action_space, *, tile, **hparams):
        self.shape = observation_space.shape[0], action_space.n

    def init(self, key, hp, obs):
        return 0.1 * jax.random.normal(key, self.shape)

    def predict(self, agent, hp, memory, obs, key, mask=None):
        values = obs @ agent
        if key is not None:
            values += jax.random.gumbel(key, values.shape)
        return jnp.where(True if mask is None else mask, values, -jnp.inf).argmax(-1), memory

    def act(self, agent, hp, memory, obs, key, mask=None):
        action, memory = self.predict(agent, hp, memory, obs, key, mask)
        return action, memory, {"obs": obs, "action": action}

    def observe(self, agent, hp, memory, note, transition):
        return agent, memory, note | {"reward": transition.reward}

    def n_pieces(self, hp):
        return 1

    def begin_update(self, agent, hp, key, budget_left):
        return jt.Update(jnp.zeros(4), key)

    def learn(self, agent, hp, rollout: jt.Replay, reviewed, update, piece):
        rows = rollout.sample(update.work, 8)

        def error(weights):
            return (
                ((rows["obs"] @ weights)[jnp.arange(8), rows["action"]] - rows["reward"]) ** 2
            ).mean()

        loss, slope = jax.value_and_grad(error)(agent)
        newest = rollout.take(jnp.zeros(1, int), jnp.zeros(1, int))["reward"][0]
        losses = jnp.array([loss, rollout.sizes.sum(), newest, rollout.is_full.all()])
        return agent - hp["learning_rate"] * slope, update._replace(losses=losses)


class Narrowing(jt.Sampler):
    """Draws nearer to the best trial with each wave."""

    def __init__(self, shrink=0.5):
        self.shrink = shrink

    def propose(self, space, history: list[jt.Trial], n, rng, state):
        state["reach"] = state.get("reach", 1) * self.shrink
        form = space["learning_rate"]
        best = min(history, key=lambda trial: trial.rank) if history else None
        centre = best.hparams["learning_rate"] if best else form.high / 2
        rates = centre + state["reach"] * form.high * rng.uniform(-1, 1, n)
        return [{"learning_rate": rate} for rate in np.clip(rates, form.low, form.high)]


class FollowTheBest(jt.Scheduler):
    """The worst member copies the best, with a rate that is cut further at each round."""

    clones, mutate = True, ("learning_rate",)

    def rounds(self, total_steps):
        return range(32, total_steps, 32)

    def decide(self, round: jt.Round, state):
        state["cut"] = state.get("cut", 1) * 0.9
        best, *_, worst = round.ranks.argsort(kind="stable")
        donors, rates = np.arange(len(round.trials)), [*round.hparams["learning_rate"]]
        donors[worst] = best
        rates[worst] = max(rates[best] * state["cut"], round.space["learning_rate"].low)
        return jt.Decision(donors=donors, hparams={"learning_rate": rates})


class StopTheWorst(jt.Scheduler):
    survivors_first = True

    def rounds(self, total_steps):
        return [total_steps // 3]

    def decide(self, round, state):
        return jt.Decision(stop=np.arange(len(round.trials)) == round.ranks.argmax())

    def survivors(self, trials, rounds):
        return trials - rounds
