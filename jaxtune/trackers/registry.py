"""The trackers that `run.tracker` can name. Each needs the extra of its name."""

from importlib import import_module

from jaxtune.trackers.protocol import Tracker

_CLASSES = {"wandb": "WeightsAndBiases", "mlflow": "Mlflow"}


def tracker_class(name: str) -> type[Tracker]:
    """Imports the tracker's library, which takes seconds."""
    return getattr(import_module(f"jaxtune.trackers.to_{name}"), _CLASSES[name])
