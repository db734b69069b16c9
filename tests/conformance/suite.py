"""Runs every case on each backend, as the current user, and prints a table. Exits 1 if a case is broken.

Usage: suite.py PROGRAM [BACKEND...] [--no-control]

The default is every backend that `airlock doctor` reports as available. Each case also runs with no sandbox,
where its action must succeed, unless --no-control is given.
"""

import contextlib
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor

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


def available_backends(program):
    with Machine(program) as machine:
        reports = json.loads(World(machine, "auto").airlock("doctor", "--json"))["backends"]
    return [name for name in ORDER if reports[name]["available"]]


def start_column(stack, program, backend):
    """Starts to run the cases in order on one backend. Returns a future for each cell.

    The columns run at the same time, because cases spend much of their time waiting. Each column has its own
    daemon, because a case may kill it.
    """
    machine = stack.enter_context(Machine(program))
    worker = ThreadPoolExecutor(1)
    stack.callback(worker.shutdown, cancel_futures=True)
    return [worker.submit(run_case, machine, case, backend) for case in CASES]


def main(program, *arguments):
    backends = [argument for argument in arguments if argument != "--no-control"]
    backends = backends or available_backends(program)
    print("| Promise | " + " | ".join(backends) + " |\n" + "|---" * (1 + len(backends)) + "|")
    all_passed = bool(backends)
    with contextlib.ExitStack() as stack:
        controls = None if "--no-control" in arguments else start_column(stack, program, "none")
        columns = [start_column(stack, program, backend) for backend in backends]
        for row, case in enumerate(CASES):
            results = [column[row].result() for column in columns]
            if controls and controls[row].result() != "holds":
                results = ["BROKEN control"] * len(backends)
            all_passed &= not any(result.startswith("BROKEN") for result in results)
            print(f"| {case.promise} | " + " | ".join(results) + " |", flush=True)
    return 0 if all_passed else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
