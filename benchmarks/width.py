"""Host time and disk grow in proportion to the members, and TPE's time to the trials."""

import resource

import harness

TINY = harness.HERE / "workloads" / "tiny.yaml"


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost(*overrides, cache):
    """The CPU seconds of the whole command, and the bytes of its folder without the report."""
    before = cpu_seconds()
    result = harness.sweep(TINY, *overrides, cache=cache).output
    files = [x for x in result.path.rglob("*") if x.is_file() and x.name != "report.html"]
    return cpu_seconds() - before, sum(x.stat().st_size for x in files), result.summary


def grows(verdicts, name, sizes, *overrides):
    cache = harness.scratch_folder()
    few, many = (cost(f"trials={n}", *overrides, cache=cache) for n in sizes)
    for n, (seconds, disk, summary) in zip(sizes, (few, many), strict=True):
        told = f"{seconds:.1f} CPU s, {disk / 1e6:.1f} MB, {summary['shifts']} shifts"
        verdicts.figure(f"{name}, {n:,} members", told)
    verdicts.check(f"{name}: growth of time", many[0] / few[0], at_most=12)
    verdicts.check(f"{name}: growth of disk", many[1] / few[1], at_most=12)
    return many[0]


def members(verdicts):
    seconds = grows(verdicts, "at once", (5000, 50_000), "validate=auto")
    verdicts.check("50,000 members", seconds, at_most=45, unit=" CPU s")


def shifts(verdicts):
    grows(verdicts, "in shifts", (5000, 50_000), "run.max_memory=400kB")


def tpe(verdicts):
    cache, overrides = harness.scratch_folder(), ("search=tpe", "total_steps=8")
    few, many = (
        cost(f"trials={n}", *overrides, cache=cache)[2]["search_seconds"] for n in (1000, 10_000)
    )
    verdicts.figure("TPE's search at 1,000 and 10,000 trials", f"{few:.1f} s and {many:.1f} s")
    verdicts.check("its growth", many / few, at_most=12)


if __name__ == "__main__":
    harness.run_parts(__doc__, "Width", members, shifts, tpe)
