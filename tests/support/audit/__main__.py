"""Prints what the audit finds, for all functions or for those that match the arguments."""

import argparse
import collections
import fnmatch

import fusers
from tests.support.audit.cases import CALLS
from tests.support.audit.verdicts import audit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("functions", nargs="*", default=["*"], help="such as sum, 'linalg.*'")
parser.add_argument("--mixed", type=int, default=30, help="mixtures of variations for each call")
parser.add_argument("--show", type=int, default=3, help="findings of each kind for each function")
options = parser.parse_args()
fusers.settings.current.compile = "never"
total = 0
for name in CALLS:
    if any(fnmatch.fnmatchcase(name, pattern) for pattern in options.functions):
        kinds = collections.defaultdict(list)
        for finding in audit(name, options.mixed).findings:
            kinds[finding.aspect].append(finding)
        for findings in kinds.values():
            total += len(findings)
            for finding in findings[: options.show]:
                print(" ".join(str(finding).split())[:300], flush=True)
            if len(findings) > options.show:
                print(f"    and {len(findings) - options.show} more")
raise SystemExit(f"{total} findings" if total else 0)
