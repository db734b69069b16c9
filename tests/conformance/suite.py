"""Runs every case on some backends, as this user, and prints a table. Exits 1 if a promise is broken.

Usage: suite.py PROGRAM [BACKEND...], by default on each that `doctor` finds working.
"""

import json
import sys

from cases import CASES
from world import Machine, World

ORDER = ["namespaces", "bwrap", "landlock", "seatbelt"]


def judge(machine, case, backend):
    world = World(machine, backend, case.policy)
    try:
        declared = world.gaps() & case.excuses if case.excuses else set()
        if bool(case.act(world)) == (case.must_succeed or backend == "none"):
            return "holds"
        if declared:
            return "gap: " + min(declared)
        problem = getattr(world, "err", "")
    except Exception as error:
        problem = repr(error)
    finally:
        for held in world.held:
            held.close()
    print(f"{case.promise} ({backend}): {problem}", file=sys.stderr)
    return "BROKEN"


def main(program, *backends):
    machine = Machine(program)
    world = World(machine, "auto")
    found = json.loads(world.airlock("doctor", "--json"))["backends"]
    backends = backends or [name for name in ORDER if found[name]["available"]]
    print("| Promise | " + " | ".join(backends) + " |\n" + "|---" * (1 + len(backends)) + "|")
    is_sound = bool(backends)
    for case in CASES:
        control, *results = (judge(machine, case, backend) for backend in ["none", *backends])
        results = results if control == "holds" else ["BROKEN control"] * len(results)
        is_sound &= not any(result.startswith("BROKEN") for result in results)
        print(f"| {case.promise} | " + " | ".join(results) + " |", flush=True)
    world.airlock("daemon", "stop", "--force")
    machine.folder.cleanup()
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
