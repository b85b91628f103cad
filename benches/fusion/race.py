"""Run a differential test of every objective against independent solvers on random problems.

    python -m benches.fusion.race [--problems 100000] [--start 0] [--processes N]

Problem i is seeded by i, so ``--start i --problems 1 --show`` replays a disagreement.
"""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tqdm import tqdm

from benches.fusion import baselines
from tests.support.fusion.differential import QUORUM_KINDS, SPECS_BY_KIND, OracleSpec, run_case
from tests.support.fusion.oracles import create_quorum_oracle

# Seconds per problem. A problem that a baseline cannot finish is replaced.
_BASELINE_TIME_LIMIT = 20
_TOULBAR2, _CP_SAT = (
    create_quorum_oracle(partial(solve, time_limit=_BASELINE_TIME_LIMIT))
    for solve in (baselines.solve_with_toulbar2, baselines.solve_with_cp_sat)
)
_BASELINE_SPECS = [
    OracleSpec("toulbar2", _TOULBAR2, 9, 14, 200, 7),
    OracleSpec("CP-SAT", _CP_SAT, 1, 6, 12, 3, supports_scale=False),
]
SPECS = SPECS_BY_KIND | {kind: SPECS_BY_KIND[kind] + _BASELINE_SPECS for kind in QUORUM_KINDS}


def run_problem(index, kinds, verbose):
    """Return the objective kind of problem `index`, its oracle's name and any disagreement."""
    kind = kinds[index % len(kinds)]
    return kind, *run_case(index, kind, SPECS[kind], verbose)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", type=int, default=100_000)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--processes", type=int, help="default: one for each core")
    parser.add_argument("--objectives", nargs="+", choices=SPECS, default=list(SPECS))
    parser.add_argument("--show", action="store_true", help="print each problem")
    args = parser.parse_args()

    start_time, case_counts, failure_count = time.perf_counter(), Counter(), 0
    task = partial(run_problem, kinds=args.objectives, verbose=args.show)
    with ProcessPoolExecutor(args.processes) as pool:
        outcomes = pool.map(task, range(args.start, args.start + args.problems), chunksize=50)
        for kind, oracle_name, failure in tqdm(outcomes, total=args.problems, disable=None):
            case_counts[kind, oracle_name] += 1
            if failure:
                failure_count += 1
                tqdm.write(failure.strip())
    for kind in args.objectives:
        counts = (f"{spec.name} {case_counts[kind, spec.name]}" for spec in SPECS[kind])
        print(f"{kind:10} {', '.join(counts)}")
    seconds = time.perf_counter() - start_time
    print(f"{failure_count} disagreements in {case_counts.total()} problems, in {seconds:.0f} s")
    return bool(failure_count)


if __name__ == "__main__":
    sys.exit(main())
