"""``jaxtune schema``."""

import json

from jaxtune.config.json_schema import json_schema


def schema() -> None:
    """Print the JSON Schema of experiment files, for editors."""
    from jaxtune.learners.registry import LEARNERS  # these import JAX
    from jaxtune.search.registry import SAMPLERS, SCHEDULERS

    declared = [each for learner in LEARNERS.values() for each in learner.hyperparameters]
    print(json.dumps(json_schema(declared, SAMPLERS, SCHEDULERS), indent=2))
