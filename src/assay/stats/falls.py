"""A sequential test of whether a pass rate has fallen from its usual level.

It is a CUSUM that learns both levels as it goes. Each result is forecast twice: as if nothing had
changed, from all results so far, and as if the rate fell when the current doubt began. The
evidence is the log of how much better the second forecasts have been. Where it drops to 0, the
doubted results join the usual level. The first forecast allows for how little is known of that
level, so a short history makes the test slower, and no more prone to false alarms.

A slow decline would become the usual level, so that is itself held to an earlier one, the anchor.
"""

from math import log, sqrt

from msgspec import Struct

HISTORY = 5000
"""The usual level rests on about this many of the latest results."""

# benchmarks/monitor_alarm.py measures what these give.
_ALARM_EVIDENCE = 10.0
_RECOVERY_EVIDENCE = 8.0
_LIKELY_SHARE_LEFT = 0.75
_LIKELY_FALL_WEIGHT = 30
_LEAST_ODDS_RATIO = 1.6
_RECOVERED_SHARE = 0.9
# In standard errors. An anchor that followed every rise would come to rest on a lucky peak.
_ANCHOR_RISE = 3.0
_ANCHOR_FALL = 6.0


class RateWatch(Struct, omit_defaults=True):
    """One pass rate, followed a result at a time. Its fields are all that it remembers."""

    usual_passed: float = 0.0
    usual_count: float = 0.0
    recent_passed: int = 0
    recent_count: int = 0
    """The results since the rate may have fallen."""
    evidence: float = 0.0
    """For a fall or, once it has `fallen`, for a recovery."""
    fallen: bool = False
    anchor: float | None = None
    """The usual level when the history was first full, or when it last clearly rose."""

    @property
    def usual(self) -> float | None:
        """Until there is an alarm, the results that are in doubt count too."""
        passed, count = self.usual_passed, self.usual_count
        if not self.fallen:
            passed, count = passed + self.recent_passed, count + self.recent_count
        return passed / count if count else None

    @property
    def recent(self) -> float | None:
        return self.recent_passed / self.recent_count if self.recent_count else None

    def observe(self, passed: bool, rates: int = 1) -> None:
        """`rates` is how many are watched together, and so share the allowance of false alarms."""
        usual = (self.usual_passed + 0.5) / (self.usual_count + 1)
        if self.fallen:
            self._seek_recovery(passed, usual)
            return
        passes, count = self.recent_passed, self.recent_count
        unchanged = (self.usual_passed + passes + 0.5) / (self.usual_count + count + 1)
        likely = _LIKELY_FALL_WEIGHT * _LIKELY_SHARE_LEFT * usual
        lower = min(
            (passes + likely) / (count + _LIKELY_FALL_WEIGHT),
            unchanged / (unchanged + _LEAST_ODDS_RATIO * (1 - unchanged)),
        )
        self._weigh(passed, lower, unchanged)
        if self.evidence <= 0:
            self._absorb_recent()
            self._hold_to_anchor()
        elif self.evidence >= _ALARM_EVIDENCE + log(rates):
            self.fallen, self.evidence = True, 0.0

    def accept(self) -> None:
        """Take the level since the fall as the usual one."""
        self.usual_passed = self.usual_count = 0.0
        self.anchor = None
        self._absorb_recent()

    def _hold_to_anchor(self) -> None:
        if self.usual_count < HISTORY:
            return
        usual = self.usual_passed / HISTORY
        error = sqrt(max(usual * (1 - usual), 1 / HISTORY) / HISTORY)
        if self.anchor is None or usual > self.anchor + _ANCHOR_RISE * error:
            self.anchor = usual
        elif usual < self.anchor - _ANCHOR_FALL * error:
            self.recent_passed, self.recent_count = round(self.usual_passed), HISTORY
            self.usual_passed, self.fallen = self.anchor * HISTORY, True

    def _seek_recovery(self, passed: bool, usual: float) -> None:
        # Never against a very low rate, beside which half a recovery would look like a whole one.
        lower = max(self.recent_passed / self.recent_count, _RECOVERED_SHARE * usual)
        self._weigh(passed, usual, min(lower, usual))
        self.evidence = max(self.evidence, 0.0)
        if self.evidence >= _RECOVERY_EVIDENCE or lower >= usual:
            self._forget_recent()

    def _weigh(self, passed: bool, one: float, other: float) -> None:
        """Add what a result says for one forecast of a pass, against the other."""
        self.evidence += log(one / other if passed else (1 - one) / (1 - other))
        self.recent_passed += passed
        self.recent_count += 1

    def _absorb_recent(self) -> None:
        self.usual_passed += self.recent_passed
        self.usual_count += self.recent_count
        if self.usual_count > HISTORY:
            self.usual_passed *= HISTORY / self.usual_count
            self.usual_count = HISTORY
        self._forget_recent()

    def _forget_recent(self) -> None:
        self.recent_passed = self.recent_count = 0
        self.evidence, self.fallen = 0.0, False
