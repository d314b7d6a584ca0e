"""Time zones: their names, the one that a column's offsets follow, and times as seconds."""

import datetime
import re
import zoneinfo
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from smoothflow.tables.parts import Array

# Hours east of Greenwich. Names with several common meanings, such as IST and AST, are left out.
NAMED_OFFSETS = {
    "Z": 0,
    "UT": 0,
    "UTC": 0,
    "GMT": 0,
    "WET": 0,
    "WEST": 1,
    "BST": 1,
    "CET": 1,
    "CEST": 2,
    "MEZ": 1,
    "MESZ": 2,
    "EET": 2,
    "EEST": 3,
    "MSK": 3,
    "SAST": 2,
    "HKT": 8,
    "SGT": 8,
    "JST": 9,
    "KST": 9,
    "AWST": 8,
    "ACST": 9.5,
    "ACDT": 10.5,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "AKST": -9,
    "AKDT": -8,
    "HST": -10,
}
# Zones that agree on every row are as good as each other, so the best known are tried first.
_WELL_KNOWN = (
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "America/New_York", "America/Chicago"),
    *("America/Denver", "America/Los_Angeles", "Australia/Sydney", "Pacific/Auckland"),
)
EARLIEST, LATEST = np.datetime64("0001-01-01", "us"), np.datetime64("9999-12-31T23:59:59.999999")
# Libraries know zones' rules for fewer years than we read; beyond these the offset stays as it is.
_RULES_KNOWN = np.datetime64("1700-01-01", "us"), np.datetime64("2200-01-01", "us")


def name_of_zone(zone: Any) -> str | None:
    """A zone of zoneinfo, pytz, dateutil or Arrow by its name, or as an offset such as +01:00."""
    if zone is None or isinstance(zone, str):
        return zone
    try:
        name = pa.timestamp("s", tz=zone).tz
    except (pa.ArrowException, TypeError, AttributeError):
        return "UTC"
    return name.rpartition("zoneinfo/")[2] if name != "+00:00" else "UTC"


def is_zone(name: str) -> bool:
    return bool(re.fullmatch(r"[+-](0\d|1[0-4]):[0-5]\d", name)) or (
        name in zoneinfo.available_timezones()
    )


def minutes_east(word: str) -> float:
    """The offset that a word such as CET, +01:00 or GMT-5 names, or NaN."""
    if word.upper() in NAMED_OFFSETS:
        return 60.0 * NAMED_OFFSETS[word.upper()]
    found = re.fullmatch(r"(?i:UTC|GMT)?([+-])(\d\d?):?([0-5]\d)?", word)
    if found is None or int(found[2]) > 14:
        return np.nan
    return (60.0 * int(found[2]) + int(found[3] or 0)) * (-1 if found[1] == "-" else 1)


def zone_of_offsets(instants: Array, minutes: Array) -> str | None:
    """The zone that has each of these offsets at its instant, if there is one."""
    if np.ptp(minutes) == 0:
        return _as_offset(minutes[0]) if minutes[0] else "UTC"
    if np.ptp(minutes) <= 60:
        moments = pd.DatetimeIndex(np.clip(instants, *_RULES_KNOWN))
        first = moments[0].to_pydatetime().replace(tzinfo=datetime.UTC)
        for name in [*_WELL_KNOWN, *sorted(zoneinfo.available_timezones())]:
            offset = first.astimezone(zoneinfo.ZoneInfo(name)).utcoffset()
            if offset == datetime.timedelta(minutes=minutes[0]):
                seconds = moments.to_numpy().astype("datetime64[s]").astype(np.float64)
                # A few rows rule out most zones.
                parts = slice(None, None, len(seconds) // 50 + 1), slice(None)
                if all(np.array_equal(minutes_at(seconds[p], name), minutes[p]) for p in parts):
                    return name
    return None


def minutes_at(seconds: Array, zone: str) -> Array:
    """A zone's offsets at these instants."""
    instants = np.clip(seconds.astype("datetime64[s]").astype("datetime64[us]"), *_RULES_KNOWN)
    clock = in_zone(instants, zone).dt.tz_localize(None).to_numpy()
    return np.asarray((clock - instants) / np.timedelta64(1, "m"))


def word_of_offset(time: datetime.datetime) -> str:
    """A time's offset as a name such as EST, if it was given one, or else as +01:00."""
    offset = time.utcoffset() or datetime.timedelta(0)
    name, minutes = time.tzname() or "", round(offset.total_seconds() / 60)
    is_named = isinstance(time.tzinfo, datetime.timezone) and name.isalpha()
    return name if is_named and minutes_east(name) == minutes else _as_offset(minutes)


def _as_offset(minutes: float) -> str:
    hours, rest = divmod(int(abs(minutes)), 60)
    return f"{'-' if minutes < 0 else '+'}{hours:02}:{rest:02}"


def instants_of(clock: Array, zone: str | None) -> Array:
    """What a zone's clocks showed, in UTC. The hour that autumn repeats counts as summer's."""
    if zone in (None, "UTC"):
        return clock
    known = np.clip(clock, *_RULES_KNOWN)
    placed = pd.DatetimeIndex(known).tz_localize(
        zone, ambiguous=np.ones(len(clock), dtype=bool), nonexistent="shift_forward"
    )
    return clock + (placed.tz_convert(None).to_numpy() - known)


def in_zone(instants: Array, zone: str | None) -> pd.Series:
    """Instants in UTC as a column of times in the zone, or with none."""
    times = pd.Series(instants)
    if zone is None:
        return times
    # pandas 2 would take a name such as Asia/Tokyo for pytz's zone.
    rules = zoneinfo.ZoneInfo(zone) if "/" in zone else zone
    return times.dt.tz_localize("UTC").dt.tz_convert(rules)


def seconds_of(times: pd.Series, zone: str | None) -> Array:
    """Seconds since 1970, with NaN at gaps. Times with no zone are read in `zone`, or as UTC."""
    if times.dt.tz is None:
        instants = instants_of(times.to_numpy().astype("datetime64[us]"), zone)
    else:
        instants = times.dt.tz_convert(None).to_numpy().astype("datetime64[us]")
    whole, micro = np.divmod(instants.astype(np.int64), 10**6)
    return np.where(np.isnat(instants), np.nan, whole + micro / 1e6)


def write_times(seconds: Array, zone: str | None) -> pd.Series:
    """The inverse of `seconds_of`, within the years 1 to 9999."""
    whole, part = np.divmod(np.clip(np.nan_to_num(seconds), -1e11, 1e12), 1.0)
    micro = whole.astype(np.int64) * 10**6 + np.round(part * 1e6).astype(np.int64)
    ends = instants_of(np.array([EARLIEST, LATEST]), zone)
    instants = np.clip(micro.astype("datetime64[us]"), *ends)
    return in_zone(np.where(np.isnan(seconds), np.datetime64("NaT", "us"), instants), zone)
