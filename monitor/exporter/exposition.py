"""Prometheus's text format, rendered per model so that each model's lines can be cached."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from monitor.exporter.gauges import get_help_texts
from monitor.exporter.samples import Sample

_PREFIX = "rocwatch_"


@dataclass(frozen=True)
class _StaticCollector(Collector):
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def render_families(families: Iterable[Metric]) -> bytes:
    return generate_latest(_StaticCollector(families))


def render_sample_lines(samples: Iterable[Sample]) -> dict[str, bytes]:
    """Return each gauge's sample lines by name, without the HELP and TYPE lines."""
    families = _build_empty_families()
    for name, labels, value in samples:
        if value is not None:
            families[name].add_sample(_PREFIX + name, labels, value)
    return {name: render_families([family]).split(b"\n", 2)[2] for name, family in families.items()}


def merge_sample_lines(model_lines: Sequence[Mapping[str, bytes]]) -> Iterator[bytes]:
    """Yield each gauge's header and then every model's lines, which the format requires."""
    for name, family in _build_empty_families().items():
        yield render_families([family])
        yield from (lines[name] for lines in model_lines)


def _build_empty_families() -> dict[str, Metric]:
    return {name: Metric(_PREFIX + name, text, "gauge") for name, text in get_help_texts().items()}
