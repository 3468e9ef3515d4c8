"""What jaxtune asks of a learner.

A learner is written for one member and offers steps. The engine owns the loops around them::

    for t in range(hp["n_steps"]):                    # the rollout
        action, memory, note = act(agent, hp, memory, obs, key)
        agent, memory, rollout[t] = observe(agent, hp, memory, note, step_envs(action))
    for span in reversed(spans_of_time):              # the review
        reviewed[span], carry = review(agent, hp, rollout[span], carry)
    update = begin_update(agent, hp, key, budget_left)
    for piece in range(n_pieces(hp)):                 # the update
        agent, update = learn(agent, hp, rollout, reviewed, update, piece)

The review postprocesses a rollout, as finding advantages does. A *piece* is one call of `learn`:
a minibatch, or a part of one. A *note* is what `act` hands to `observe`, such as the logits.

A learner that `uses_replay` has no review. Each rollout's rows are added to its replay buffer,
which `learn` gets in the rollout's place.

Shapes are written with E for `n_envs`, T for the largest `n_steps` and S for a span's length.
With many agents, a learner is one policy, and each of its agents counts as an environment.

A learner observes a Box, or a Discrete that starts at 0: jaxtune lays other spaces flat.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import jax

from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.signatures import signature
from jaxtune.core.types import PyTree
from jaxtune.envs.spaces import Space
from jaxtune.native.library import Library

Hparams = Mapping[str, Any]
"""Every value and loop hyperparameter of one member, as scalars.

Floats are arrays. Other values, and a float that is null for all, stay Python values where all
members share them. A named option is its index in the declared tuple.
"""

Reach = Mapping[str, Sequence[Any]]
"""The values that each hyperparameter can take in an experiment; of a range, its two bounds."""

VARIED = object()
"""What a learner that `takes_values` gets for a value hyperparameter that members differ in."""


class Transition(NamedTuple):
    """One step of a member's environments. Read it by name, as it may gain fields.

    Attributes:
        reward: float32 [E].
        terminated: bool [E], the task is over.
        truncated: bool [E], the episode was cut short.
        last: bool [], this step ends the rollout.
        final_obs: [E, ...], what the action led to, before any reset.
        next_obs: [E, ...], what the next action is chosen from.
        alive, next_alive: bool [E] where there are many agents, and else None: who took this
            step, and who takes the next. Nothing may be learnt from the others.
        final_mask: bool [E, n] where actions are masked, and else None: those that are legal
            after `final_obs`.
        global_state, final_global_state: float32 [E, global_size] for a learner that
            `takes_global_state`, and else None: before the action, and beside `final_obs`.
    """

    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    last: jax.Array
    final_obs: jax.Array
    next_obs: jax.Array
    alive: jax.Array | None = None
    next_alive: jax.Array | None = None
    final_mask: jax.Array | None = None
    global_state: jax.Array | None = None
    final_global_state: jax.Array | None = None


class Update(NamedTuple):
    """The state of an update, which `learn` passes from piece to piece.

    Attributes:
        losses: float32, one for each of the learner's `loss_names`. A non-finite one at the end of
            the update marks the member as diverged.
        work: whatever else the learner carries from piece to piece.
        finished: bool [], set to skip the pieces that remain. None if that never happens.
    """

    losses: jax.Array
    work: PyTree = None
    finished: jax.Array | None = None


class Learner(Protocol):
    """A learner for one member. Every method is pure.

    The *agent* is all that a member has learnt: weights, optimiser state and normalisers.
    The *memory* belongs to the episodes under way: a recurrent state, for example.
    """

    hyperparameters: ClassVar[Sequence[Hyperparameter]]
    """Among them must be ``n_envs`` (a structure) and ``n_steps`` or ``train_freq`` (a loop).

    Beside ``train_freq``, ``learning_starts`` is taken as the steps before the first update.
    """

    uses_replay: ClassVar[bool] = False
    """Whether to keep a replay buffer for it, of as many rows as its loop ``buffer_size`` says.

    `learn` then gets a `Replay` as its `rollout`, and None as `reviewed`. In training, `hp` also
    has ``step`` and ``total_steps``, as float32. A clone keeps its own buffer, and its memory
    starts anew.
    """

    search_space: ClassVar[Mapping[str, object]] = {}
    """What ``space: default`` searches, written as `hparams` is in an experiment file."""

    loss_names: Sequence[str]
    """The learner's columns in metrics.csv."""

    takes_values: ClassVar[bool] = False
    """Whether the constructor also gets each value hyperparameter, or `VARIED` if that varies."""

    scales_actions: ClassVar[bool] = False
    """Where agents' Box actions differ: whether to scale to each one's bounds, and not clip."""

    pads_actions: bool = False
    """Whether `Transition.final_mask` is to mark the entries of a Box action that an agent takes.

    `suit_run` may set it, if it is told that agents differ in that.
    """

    kept_by_init_from: ClassVar[Sequence[str]] = ("norm_obs", "norm_reward")
    """The value hyperparameters that default to those of the trained agent, as structures do."""

    fixed_by_init_from: ClassVar[Sequence[str]] = (
        "activation_fn",
        "image_layout",
        "norm_obs",
        "frame_stack",
    )
    """Those under another value of which the trained agent's weights would be another policy."""

    reset_by_init_from: ClassVar[Sequence[str]] = ()
    """The fields of the agent that start afresh."""

    optimiser_state: ClassVar[Sequence[str]] = ()
    """The fields of the agent that acting does not need.

    A policy is loaded without them. ``init_from`` starts them afresh under another optimiser.
    """

    def __init__(
        self, observation_space: Space, action_space: Space, *, tile: int, **hparams: Any
    ) -> None:
        """`hparams` holds the structure, and each loop hyperparameter's largest value.

        `tile` is the most samples that one piece of an update should take.
        """

    def init(self, key: jax.Array, hp: Hparams, obs: jax.Array) -> PyTree:
        """A new agent, given the first observations [E, ...].

        A learner that can serve many agents says so by also taking ``alive``, as bool [E].
        """

    def initial_memory(self, n_envs: int) -> PyTree:
        """The memory at the start of `n_envs` episodes."""
        return None

    def predict(
        self, agent: PyTree, hp: Hparams, memory: PyTree, obs: jax.Array, key: jax.Array | None
    ) -> tuple[jax.Array, PyTree]:
        """Actions for a batch of raw observations, and the next memory. Greedy if no key."""

    def act(
        self, agent: PyTree, hp: Hparams, memory: PyTree, obs: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, PyTree, PyTree]:
        """Actions [E, ...] for training, the next memory, and a note for `observe`.

        A learner that obeys action masks says so by also taking ``mask``, here and in `predict`.
        That is bool [E, n]: true for each legal action, or each legal option of each choice.
        """

    def observe(
        self, agent: PyTree, hp: Hparams, memory: PyTree, note: PyTree, transition: Transition
    ) -> tuple[PyTree, PyTree, PyTree]:
        """The agent, the memory, and this step's row of the rollout, with leaves [E, ...]."""

    def to_replay(self, row: PyTree) -> list[tuple[PyTree, jax.Array]]:
        """What a step's row adds to the replay buffer: rows [E, ...], and which to keep."""
        return [(row, jax.numpy.ones(len(jax.tree.leaves(row)[0]), bool))]

    def begin_review(self, agent: PyTree, hp: Hparams) -> PyTree:
        """The first carry of `review`."""
        return None

    def review(
        self, agent: PyTree, hp: Hparams, span: PyTree, carry: PyTree
    ) -> tuple[PyTree, PyTree]:
        """Post-process rows [S, E, ...] of the rollout, later spans first.

        Returns new columns [S, E, ...], such as advantages, and the carry for the span before.
        Rows after the one whose transition was `last` hold leftovers and must have no effect.
        """
        return None, None

    def n_pieces(self, hp: Hparams) -> Any:
        """How many calls of `learn` make an update.

        It is also called on the host, with NumPy arrays of many members' values.
        """

    def begin_update(
        self, agent: PyTree, hp: Hparams, key: jax.Array, budget_left: jax.Array
    ) -> Update:
        """`budget_left` is the share of `total_steps` that was left when the rollout started."""

    def learn(
        self,
        agent: PyTree,
        hp: Hparams,
        rollout: PyTree,
        reviewed: PyTree,
        update: Update,
        piece: jax.Array,
    ) -> tuple[PyTree, Update]:
        """Learn from one piece. The buffers are [at least T, E, ...]; ``n_steps`` rows count."""

    # The rest is optional, and is called on the host but for `for_learning` and `after_learning`.

    @classmethod
    def check_experiment(
        cls,
        reach: Reach,
        observation_space: Space,
        action_space: Space,
        *,
        total_steps: int,
        agents: int,
    ) -> None:
        """Raise ConfigError for what it could not learn. `agents` in one environment share it."""
        return

    @classmethod
    def why_total_steps_is_fixed(cls, reach: Reach) -> str | None:
        """Why a run may not be resumed with more `total_steps`, or None if it may."""
        if any(x in ("linear", "cosine") for x in reach.get("lr_schedule", ())):
            return "the learning rate has been annealed towards the old end"
        return None

    @classmethod
    def takes_global_state(cls, structure: Mapping[str, Any]) -> bool:
        """Whether, with this structure, it learns from more than its own observations.

        Its constructor then also gets ``global_size``, and each `Transition` the global state.
        """
        return False

    def suit_run(self, *, fine_tunes: bool, pads_actions: bool) -> None:
        """Called once before training. It may raise ConfigError.

        Args:
            fine_tunes: members start from the trained agent of `init_from`.
            pads_actions: some agents take fewer continuous actions than others.
        """
        return

    def suit_native_kernels(self, library: Library) -> None:
        """Called once after that, if a CPU has native kernels. They serve the built-in networks."""
        return

    def suit_accelerator(self) -> None:
        """Called once after `suit_run`, under the vmap plan: switch to code that suits that."""
        return

    def for_learning(self, agent: PyTree) -> PyTree:
        """The agent as `learn` takes and returns it, if that is not how it is stored."""
        return agent

    def after_learning(self, agent: PyTree) -> PyTree:
        """Undoes `for_learning`."""
        return agent

    def most_pieces(self, corners: Hparams) -> int | None:
        """A bound on `n_pieces`, or None. With a small one, an accelerator never waits for a count.

        `corners` has NumPy arrays of every combination of the loops' bounds and listed values.
        """
        return None


def takes_alive(learner: "Learner | type[Learner]") -> bool:
    return "alive" in signature(learner.init).parameters


def takes_masks(learner: "Learner | type[Learner]") -> bool:
    return all("mask" in signature(x).parameters for x in (learner.act, learner.predict))


def masked_by(mask: jax.Array | None) -> dict[str, jax.Array]:
    """The keyword for `act` and `predict`, which a learner is given only if there is a mask."""
    return {} if mask is None else {"mask": mask}
