"""Runs every case on each backend, as the current user, and prints a table. Exits 1 if a case is broken.

Usage: suite.py PROGRAM [BACKEND...] [--no-control]

The default is every backend that `airlock doctor` reports as available. Each case also runs with no sandbox,
where its action must succeed, unless --no-control is given.
"""

import json
import re
import sys

from cases import CASES
from world import Machine, World

ORDER = ["namespaces", "bwrap", "landlock", "seatbelt"]


def error_lines(stderr):
    """The script's own error messages, without Airlock's notes and the frames of Python's tracebacks."""
    ignored = ("airlock: ", "Traceback", " ")
    return [line for line in stderr.splitlines() if line and not line.startswith(ignored)]


def check_cause(case, world):
    """Raises if the script failed for any other reason than the one that the case expects."""
    errors = error_lines(world.stderr)
    if world.status != 0 and not (errors and all(re.search(case.cause, line) for line in errors)):
        raise RuntimeError(f"expected {case.cause!r}, but got status {world.status}: {world.stderr}")


def declared_gaps(machine, case, backend):
    """The gaps that excuse this case, read in a new world because a failed case may alter its world."""
    return World(machine, backend, case.policy).gaps() & case.gaps


def run_case(machine, case, backend):
    """Returns the case's cell in the table."""
    world = World(machine, backend, case.policy)
    try:
        succeeded = bool(case.action(world))
        must_succeed = case.cause is None or backend == "none"
        if succeeded == must_succeed:
            if not succeeded:
                check_cause(case, world)
            return "holds"
        if gaps := declared_gaps(machine, case, backend):
            return "gap: " + min(gaps)
        problem = f"the action {'succeeded' if succeeded else 'failed'}: {world.stderr}"
    except Exception as error:
        problem = repr(error)
    finally:
        for resource in world.resources:
            resource.close()
    print(f"{case.promise} ({backend}): {problem}", file=sys.stderr)
    return "BROKEN"


def main(program, *arguments):
    backends = [argument for argument in arguments if argument != "--no-control"]
    machine = Machine(program)
    world = World(machine, "auto")
    backend_reports = json.loads(world.airlock("doctor", "--json"))["backends"]
    backends = backends or [name for name in ORDER if backend_reports[name]["available"]]
    print("| Promise | " + " | ".join(backends) + " |\n" + "|---" * (1 + len(backends)) + "|")
    all_passed = bool(backends)
    for case in CASES:
        if "--no-control" in arguments or run_case(machine, case, "none") == "holds":
            results = [run_case(machine, case, backend) for backend in backends]
        else:
            results = ["BROKEN control"] * len(backends)
        all_passed &= not any(result.startswith("BROKEN") for result in results)
        print(f"| {case.promise} | " + " | ".join(results) + " |", flush=True)
    world.airlock("daemon", "stop", "--force")
    machine.folder.cleanup()
    return 0 if all_passed else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
