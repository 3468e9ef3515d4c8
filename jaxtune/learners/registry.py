"""The learners that `algo` can name with a word."""

from jaxtune.learners.a2c import A2C
from jaxtune.learners.dqn import DQN
from jaxtune.learners.ppo import PPO
from jaxtune.learners.protocol import Learner
from jaxtune.learners.sac import SAC

LEARNERS: dict[str, type[Learner]] = {"ppo": PPO, "a2c": A2C, "dqn": DQN, "sac": SAC}
