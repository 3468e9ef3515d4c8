"""The learners that `algo` can name with a word."""

from jaxtune.learners.a2c import A2C
from jaxtune.learners.ppo import PPO
from jaxtune.learners.protocol import Learner

LEARNERS: dict[str, type[Learner]] = {"ppo": PPO, "a2c": A2C}
