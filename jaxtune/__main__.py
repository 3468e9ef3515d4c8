"""``python -m jaxtune``."""

from jaxtune.cli import main

if __name__ == "__main__":
    main()
