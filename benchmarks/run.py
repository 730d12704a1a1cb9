"""Runs each job beside its peer, and prints a Markdown table of ratios. It needs 5 GB of disk for its inputs."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile

from cases import CASES, HERE
from sides import Case

#: A run that takes longer than this is steady enough on its own.
_STEADY_SECONDS = 15
#: Where neither side is this much faster, noise could choose the winner, so there are three times as many rounds.
_CLOSE = 4 / 3


def _round(case: Case) -> tuple[float, float, float, float]:
    return *case.own.measure(), *case.peer.measure()


def measure(case: Case, most_rounds: int) -> tuple[str, bool]:
    """The case's row of the table, and whether it met its targets."""
    case.own.measure()  # warms the page cache for both
    rounds = [_round(case)]
    while len(rounds) < most_rounds and rounds[0][2] < _STEADY_SECONDS:
        rounds.append(_round(case))
    if 1 / _CLOSE < statistics.median(peer / own for own, _, peer, _ in rounds) < _CLOSE:
        rounds += [_round(case) for _ in range(2 * len(rounds))]
    seconds, memory, peer_seconds, peer_memory = map(statistics.median, zip(*rounds, strict=True))
    ratio = peer_seconds / seconds
    is_fast = ratio >= (case.target or 0)
    is_small = case.memory_target is None or memory / peer_memory <= case.memory_target
    cells = [
        case.job,
        case.input,
        case.peer_name,
        f"{seconds:.3g} s",
        f"{peer_seconds:.3g} s",
        f"{ratio:.3g}",
        f"{case.target or ''}{'' if is_fast else ' MISSED'}",
        f"{memory:.0f} / {peer_memory:.0f}{'' if is_small else ' MISSED'}",
    ]
    return f"| {' | '.join(cells)} |", is_fast and is_small


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="run only the jobs whose names start with these")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side; the median counts")
    parser.add_argument("--inputs", help="a folder in which to keep the inputs between runs")
    options = parser.parse_args()
    os.environ["TFCTL_OVERWRITE"] = "1"  # each round writes the same outputs
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every import would be compiled again, on both sides
    missed = 0
    with tempfile.TemporaryDirectory() as scratch:
        os.makedirs(folder := options.inputs or scratch, exist_ok=True)
        os.chdir(folder)
        if not os.path.exists("done"):
            subprocess.run([sys.executable, HERE / "inputs.py"], check=True, capture_output=True)
        print("| job | input | peer | tfctl | peer | ratio | target | peak MB, tfctl / peer |")
        print("|---|---|---|--:|--:|--:|--:|--:|")
        for case in CASES:
            if not options.jobs or case.job.startswith(tuple(options.jobs)):
                row, is_met = measure(case, options.rounds)
                print(row, flush=True)
                missed += not is_met
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
