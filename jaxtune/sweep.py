"""``python -m jaxtune.sweep``."""

from jaxtune.core.interrupts import import_for_a_command

if __name__ == "__main__":
    import_for_a_command("jaxtune.cli").sweep_main()
