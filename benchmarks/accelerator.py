"""On a GPU: populations of 1 to 16,384 and the wide search, beside rejax on the same card."""

import sys

import harness
from harness import steps_per_second
from speed import STANDARD, beside_rejax
from wide_search import first_32

STEPS = 51_200


def populations(verdicts):
    for members in (32, 256, 2048, 16_384):
        beside_rejax(verdicts, STANDARD, members, STEPS, 1, 1.5 if members == 2048 else None)


def width_is_free(verdicts):
    one, many = (steps_per_second(harness.sweep(STANDARD, f"trials={n}")) / n for n in (1, 64))
    verdicts.check("the time of 64 members to that of one", one / many, at_most=1.5, unit="×")


if __name__ == "__main__":
    if not harness.HAS_GPU:
        sys.exit("This benchmark needs an NVIDIA GPU. On a CPU, run speed.py.")
    harness.run_parts(__doc__, "Accelerator", populations, width_is_free, first_32)
