"""``jaxtune`` and ``python -m jaxtune``."""

from jaxtune.core.interrupts import import_for_a_command


def main() -> None:
    import_for_a_command("jaxtune.cli").main()


if __name__ == "__main__":
    main()
