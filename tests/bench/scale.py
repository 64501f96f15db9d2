"""`make bench-scale`: how time and memory grow with the size of a job, and what a refusal costs.

Its argument is the program of the C tests.
"""

import os
import re
import resource
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
MOST_GROWTH = 20  # for ten times the job: sorting, and the caches that it outgrows, take the rest
CAPS = {resource.RLIMIT_AS: 10**9, resource.RLIMIT_CPU: 2}


@dataclass
class Cost:
    passed: bool
    seconds: float
    megabytes: float


def run(program: str, test: str, scale: int = 1, caps: dict[int, int] | None = None) -> Cost:
    def apply_caps() -> None:
        for kind, most in (caps or {}).items():
            resource.setrlimit(kind, (most, most))

    child = subprocess.Popen(
        [program, test],
        cwd=TESTS.parent,
        env={**os.environ, "SCALE": str(scale)},
        stdout=subprocess.DEVNULL,
        preexec_fn=apply_caps,
    )
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    return Cost(child.returncode == 0, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)


def tests_in(name: str) -> list[tuple[str, str]]:
    """Each one's name and body."""
    return re.findall(r"^TEST\((\w+)\)\n(.*?)^}", (TESTS / name).read_text(), re.MULTILINE | re.DOTALL)


def show_growth(program: str) -> bool:
    print("| The usual job | Seconds | At ten times the size | MB | At ten times the size |\n|---|--:|--:|--:|--:|")
    sound = True
    for test in (name for name, body in tests_in("system/test_scale.c") if "scaled(" in body):
        usual, large = run(program, test), run(program, test, 10)
        grows_in_step = (
            large.seconds < MOST_GROWTH * max(usual.seconds, 0.01) and large.megabytes < 10 * usual.megabytes
        )
        sound &= usual.passed and large.passed and grows_in_step
        figures = f"{usual.seconds:.2f} | {large.seconds:.2f} | {usual.megabytes:.0f} | {large.megabytes:.0f}"
        print(f"| {test.replace('_', ' ').capitalize()} | {figures} |{'' if large.passed else ' failed'}")
    return sound


def show_refusals(program: str) -> bool:
    costs = {test: run(program, test, caps=CAPS) for test, _ in tests_in("system/test_limits.c")}
    failed = [test for test, cost in costs.items() if not cost.passed]
    print(
        f"\nUnder a cap of 1 GB and 2 s, {len(costs) - len(failed)} of {len(costs)} tests of the limits pass.",
        f"They take up to {max(c.seconds for c in costs.values()):.2f} s",
        f"and {max(c.megabytes for c in costs.values()):.0f} MB.",
        *failed,
    )
    return not failed


if __name__ == "__main__":
    sys.exit(not (show_growth(sys.argv[1]) & show_refusals(sys.argv[1])))
