"""Audits one function: every case, under both spellings, less what expected.txt allows."""

from dataclasses import dataclass

import numpy

import ops
from tests.support.audit import cases, expected
from tests.support.audit.judging import Disagreement, Trial


@dataclass
class Finding:
    case: cases.Case
    aspect: str
    details: str

    def __str__(self):
        return f"{self.aspect}: {self.case}: {self.details}"


@dataclass
class Report:
    findings: list[Finding]
    # The parameters that took a value with which NumPy's call succeeds.
    exercised: set[str]
    # The entries of `expected` that were met.
    met: set[expected.Refusal]


def _spellings(case):
    """Forms and sizes matter only once NumPy has handed the call over."""
    is_handed_over = case.call.is_handed_over and cases.names_in(case.source)
    return [ops, numpy] if is_handed_over and case.variations == len(case.changed) < 2 else [ops]


def audit(name, mixed):
    report = Report([], set(), set())
    for case in cases.cases(name, mixed):
        if expected.is_unspecified(case) or (trial := Trial(case)).is_void:
            continue
        if trial.theirs.error is None:
            report.exercised.update(case.arguments)
        checks = [(trial.check, np) for np in _spellings(case)]
        if trial.has_slope() and not expected.has_no_derivative(case):
            checks += [
                (trial.check_gradient, np) for _, np in checks[: 1 if case.variations else 2]
            ]
        for check, np in checks:
            try:
                check(np)
            except Disagreement as error:
                aspect, details = error.args
                finding = Finding(case, aspect, details + " (as numpy's)" * (np is numpy))
                if refusal := expected.refusal_for(finding):
                    report.met.add(refusal)
                else:
                    report.findings.append(finding)
                break
    return report
