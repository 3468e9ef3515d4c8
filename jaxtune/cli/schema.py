"""``jaxtune schema``."""

import json

from jaxtune.config.json_schema import json_schema


def schema() -> None:
    """Print the JSON Schema of experiment files, for editors."""
    from jaxtune.learners.registry import LEARNERS  # these import JAX
    from jaxtune.search.checked_sampler import SAMPLERS
    from jaxtune.search.checked_scheduler import SCHEDULERS

    declared = [each for learner in LEARNERS.values() for each in learner.hyperparameters]
    schedulers = {name: settings for name, (settings, _) in SCHEDULERS.items()}
    print(json.dumps(json_schema(declared, SAMPLERS, schedulers), indent=2))
