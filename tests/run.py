"""Runs the C tests and the Python tests, and ends with one line that counts both. `make test` calls it.

With arguments, it runs only the Python tests whose file matches one of those patterns, such as "cli/test_video*".

The environment names what was built: DARKNET is the command, BUILD the folder of the other programs, OBJECT the
compiled library, and STB the folder of stb's headers.
"""

import os
import re
import subprocess
import sys
import unittest
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Outcome:
    passed: int
    failures: list[str]
    skip_reasons: list[str]


def run_c_tests(program: str) -> Outcome:
    binary = Path(os.environ["BUILD"]) / program
    if program != "tests" and not binary.exists():
        return Outcome(0, [], [f"{program} is not built"])
    done = subprocess.run(
        [binary], cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", check=False
    )
    lines = done.stdout.splitlines()
    failures = [line for line in lines if line.startswith("FAIL ")]
    reasons = [line.partition(": ")[2] for line in lines if line.startswith("skip ")]
    counts = re.search(r"^(\d+) passed, \d+ failed, \d+ skipped$", done.stdout, re.MULTILINE)
    if not counts or (done.returncode and not failures):
        last_words = [line for line in lines if not line.startswith("skip ")][-40:]
        failures.append("\n".join([f"FAIL {binary} ended with status {done.returncode}", *last_words]))
    return Outcome(int(counts[1]) if counts else 0, failures, reasons)


class Result(unittest.TestResult):
    passed = 0

    def addSuccess(self, test: unittest.TestCase) -> None:
        self.passed += 1


def run_python_tests(file: Path) -> Outcome:
    result = Result()
    # tests/onnx is no package, as it would hide the one of that name.
    top = ROOT / "tests" if file.with_name("__init__.py").exists() else file.parent
    unittest.TestLoader().discover(str(file.parent), file.name, top_level_dir=str(top)).run(result)
    failures = [f"FAIL {test}\n{trace}" for test, trace in result.failures + result.errors]
    failures += [f"FAIL {test}: it was expected to fail" for test in result.unexpectedSuccesses]
    return Outcome(result.passed, failures, [reason for _, reason in result.skipped])


def main() -> int:
    patterns = sys.argv[1:]
    files = sorted(path for path in ROOT.glob("tests/*/test_*.py") if not patterns or any(map(path.match, patterns)))
    if not files:
        sys.exit(f"no file of tests matches {' '.join(patterns)}")
    with ProcessPoolExecutor(min((os.cpu_count() or 1) + 1, 8)) as pool:  # some tests mostly wait
        jobs = [] if patterns else [pool.submit(run_c_tests, program) for program in ("tests", "internal_tests")]
        jobs += [pool.submit(run_python_tests, file) for file in files]
        outcomes = [job.result() for job in jobs]
    failures = [failure for outcome in outcomes for failure in outcome.failures]
    skips = Counter(reason for outcome in outcomes for reason in outcome.skip_reasons)
    for reason, count in skips.most_common():
        print(f"skipping {count}: {reason}")
    for failure in failures:
        print(failure)
    print(
        f"{sum(outcome.passed for outcome in outcomes)} passed, {len(failures)} failed, {sum(skips.values())} skipped"
    )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
