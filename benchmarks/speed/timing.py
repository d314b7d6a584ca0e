"""Time several contenders in turns, so that a noisy machine treats them alike."""

import statistics
import time


class Seconds(float):
    """What a contender returns if it times itself."""


def median_lap(call, seconds):
    # The previous library's threads keep spinning for a moment.
    time.sleep(0.05)
    laps, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        own = call()
        laps.append(own if isinstance(own, Seconds) else time.perf_counter() - start)
    return statistics.median(laps)


def time_in_turns(contenders, *, rounds=7, seconds=0.25):
    """Each contender's seconds per call: the median over rounds of its median within a round."""
    for call in contenders.values():
        call()
    medians = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            medians[name].append(median_lap(call, seconds))
    return {name: statistics.median(values) for name, values in medians.items()}


def time_once(call, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return time.perf_counter() - start


def print_table(title, columns, digits=1):
    """Print `{heading: {row: number}}` as a Markdown table."""
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for row in dict.fromkeys(row for column in columns.values() for row in column):
        cells = (
            f"{column[row]:,.{digits}f}" if row in column else "" for column in columns.values()
        )
        print(f"| {row} | {' | '.join(cells)} |", flush=True)
