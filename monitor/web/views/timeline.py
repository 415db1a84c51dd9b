"""Which versions of a model have served on each day."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import date
from functools import cached_property

from monitor.store.versions import ModelVersion

# Another version becomes the main one at this ratio of rows, so that an even split does not flap.
_TAKEOVER_RATIO = 1.1


class VersionTimeline:
    """Empty for a model without `columns.version`, whose version is None on every day."""

    def __init__(self, versions: Sequence[ModelVersion]) -> None:
        # By name, in order of their first day.
        self.versions = {version.name: version for version in versions}
        self._row_counts: dict[date, dict[str, int]] = {}
        for version in versions:
            for day, row_count in version.row_counts.items():
                self._row_counts.setdefault(day, {})[version.name] = row_count
        self.days = sorted(self._row_counts)

    @cached_property
    def main_versions(self) -> dict[date, str]:
        """The version that time series follow on each day: the one that serves most."""
        main_versions, current = {}, ""
        for day in self.days:
            counts = self._row_counts[day]
            largest = max(counts, key=counts.__getitem__)
            if counts[largest] >= _TAKEOVER_RATIO * counts.get(current, 0):
                current = largest
            main_versions[day] = current
        return main_versions

    def get_shares(self, day: date | None) -> dict[str, float]:
        """Return each version's share of the rows of `day`, the largest first."""
        counts = self._row_counts.get(day or date.min, {})
        total = sum(counts.values()) or 1
        return {name: counts[name] / total for name in sorted(counts, key=lambda n: -counts[n])}

    def find_largest_version(self, day: date = date.max) -> str | None:
        """Return the version with most rows on `day`, or else on the nearest day with rows."""
        if not self.days:
            return None
        return next(iter(self.get_shares(self.days[max(bisect_right(self.days, day) - 1, 0)])))

    def resolve_version(self, requested: str | None, day: date) -> str | None:
        """Return `requested`, unless it is None or only other versions served on `day`."""
        if requested is None or (
            requested in self.versions and requested not in self._row_counts.get(day, [requested])
        ):
            return self.find_largest_version(day)
        return requested

    def find_adjacent_days(self, day: date) -> tuple[date | None, date | None]:
        """Return the nearest days before and after `day` on which any version served."""
        before, after = bisect_left(self.days, day), bisect_right(self.days, day)
        previous_day = self.days[before - 1] if before else None
        return previous_day, self.days[after] if after < len(self.days) else None
