"""Audits one function: every case, under both spellings, less what expected.txt allows."""

from dataclasses import dataclass, field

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
    findings: list[Finding] = field(default_factory=list)
    # How many calls gave a result in NumPy, and the parameters that had a value in any call.
    compared: int = 0
    tried: set[str] = field(default_factory=set)


def _spellings(case):
    """Forms and sizes matter only once NumPy has handed the call over."""
    is_handed_over = case.call.is_handed_over and cases.names_in(case.source)
    return [ops, numpy] if is_handed_over and case.variations == len(case.changed) < 2 else [ops]


def _finding(trial):
    case = trial.case
    checks = [(trial.check, np) for np in _spellings(case)]
    if trial.has_slope() and not expected.has_no_derivative(case):
        checks += [(trial.check_gradient, np) for _, np in checks[: 1 if case.variations else 2]]
    for check, np in checks:
        try:
            check(np)
        except Disagreement as error:
            aspect, details = error.args
            if any(each.covers(case, details) for each in expected.ALLOWED.get(aspect, ())):
                return None
            return Finding(case, aspect, details + " (as numpy's)" * (np is numpy))
    return None


def audit(name, mixed, is_quick=False):
    report = Report()
    for case in cases.cases(name, mixed, is_quick):
        report.tried.update(case.arguments)
        if expected.is_unspecified(case) or (trial := Trial(case)).is_void:
            continue
        report.compared += trial.theirs.error is None
        if finding := _finding(trial):
            report.findings.append(finding)
    return report
