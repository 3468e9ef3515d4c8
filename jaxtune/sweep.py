"""``python -m jaxtune.sweep``."""

from jaxtune.cli import sweep_main

if __name__ == "__main__":
    sweep_main()
