"""How often a monitor's alarm is false, and how soon it finds a fall, in seeded simulation.

python benchmarks/monitor_alarm.py [TRACES_FOR_EACH_LEVEL]
"""

import sys
from random import Random
from statistics import mean, median

from assay.stats.falls import RateWatch

GIVE_UP = 3000


def false_alarms(rate: float, traces: int, life: int) -> int:
    """A new monitor starts after `life` traces, so that its first days are counted too."""
    draw, alarms = Random(f"steady {rate} {life}").random, 0
    for _ in range(traces // life):
        watch = RateWatch()
        for _ in range(life):
            watch.observe(draw() < rate)
            if watch.fallen:
                alarms += 1
                watch = RateWatch()
    return alarms


def delays(before: float, after: float, history: int, checks: int, runs: int = 300) -> list[int]:
    draw, found = Random(f"fall {before} {after} {history}").random, []
    for _ in range(runs):
        watch, taken = RateWatch(), 0
        for _ in range(history):
            watch.observe(draw() < before, checks)
        while not watch.fallen and taken < GIVE_UP:
            watch.observe(draw() < after, checks)
            taken += 1
        found.append(taken)
    return found


def rates_at_alarm(traces: int, runs: int = 30) -> list[float]:
    """How far a steady decline from 90% to 70%, over this many traces, has got at the alarm."""
    draw, rates = Random(f"decline {traces}").random, []
    for _ in range(runs):
        watch, rate = RateWatch(), 0.9
        for _ in range(5000):
            watch.observe(draw() < rate)
        while not watch.fallen and rate > 0.7:
            rate -= 0.2 / traces
            watch.observe(draw() < rate)
        rates.append(rate)
    return rates


def main(traces: int) -> None:
    for before, after, history, checks in [
        *((0.9, 0.7, history, 1) for history in (200, 500, 1000, 5000)),
        (0.9, 0.7, 1000, 5),
        (0.9, 0.8, 1000, 1),
        (0.99, 0.9, 1000, 1),
        (1.0, 0.0, 100, 1),
    ]:
        found = delays(before, after, history, checks)
        print(
            f"{before:.0%} to {after:.0%} after {history:,} traces, {checks} checks: "
            f"mean {mean(found):.0f}, median {median(found):.0f}, "
            f"not within {GIVE_UP:,}: {found.count(GIVE_UP)} of {len(found)}"
        )
    for length in (20_000, 200_000):
        rates = rates_at_alarm(length)
        print(f"90% to 70% over {length:,} traces: at {mean(rates):.1%}, lowest {min(rates):.1%}")
    for rate, life in ((0.5, 100_000), (0.9, 100_000), (0.99, 100_000), (0.9, 1000)):
        alarms = false_alarms(rate, traces, life)
        print(
            f"steady at {rate:.0%}, monitors of {life:,} traces: {alarms} false alarms in "
            f"{traces:,}, or {alarms * 100_000 / traces:.2f} in 100,000"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5_000_000)
