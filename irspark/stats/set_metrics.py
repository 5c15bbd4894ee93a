"""Precision, recall and F-beta, as formulas over Spark Columns, NumPy arrays or numbers.

Each formula returns a numerator and a denominator. The caller divides them, with 0 as the result
for a denominator of 0. Floating-point addition is not associative, so reordering a formula's terms
changes the last digits of stored results and the ties between thresholds.
"""

from typing import Any, NamedTuple


class Quotient(NamedTuple):
    numerator: Any
    denominator: Any


def build_ratios(tp: Any, fp: Any, fn: Any) -> dict[str, Quotient]:
    """Return precision, recall and F1 by name."""
    return {
        "precision": Quotient(tp, tp + fp),
        "recall": Quotient(tp, tp + fn),
        # F1 is symmetric in FP and FN. Swapping them adds FP first, as stored results do.
        "f1": build_f_beta(tp, fp=fn, fn=fp),
    }


def build_f_beta(tp: Any, fp: Any, fn: Any, beta: float = 1) -> Quotient:
    """Return F-beta, in which recall matters `beta` times as much as precision."""
    numerator = (1 + beta**2) * tp
    return Quotient(numerator, numerator + beta**2 * fn + fp)


def build_f_beta_from_totals(tp: Any, retrieved: Any, relevant: Any, beta: float = 1) -> Quotient:
    """Return F-beta from `retrieved` (TP + FP) and `relevant` (TP + FN), with no subtraction."""
    return Quotient((1 + beta**2) * tp, beta**2 * relevant + retrieved)
