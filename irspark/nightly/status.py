"""The status of one check, and the verdict of one evaluation date.

Store, print and format a member's `.value`, never the member: `format()` of a `str` enum differs
between Python 3.10 and 3.11. A member equals its stored string, so the two can be compared.
"""

from enum import Enum


class CheckStatus(str, Enum):
    """The result of one check on one slice. Members are declared from worst to best."""

    FAIL = "fail"
    NOT_COMPARABLE = "not comparable"
    UNDECIDED = "undecided"
    WARN = "warn"
    NO_BASELINE = "no baseline"
    PASS = "pass"

    @property
    def sort_key(self) -> int:
        """A key that sorts the worst status first."""
        return list(CheckStatus).index(self)


class Verdict(str, Enum):
    """The result of an evaluation date, which is the worst status of its checks."""

    FAIL = "fail"
    NOT_COMPARABLE = "not comparable"
    UNDECIDED = "undecided"
    WARN = "warn"
    NO_BASELINE = "no baseline"
    PASS = "pass"
