"""The `demo` command."""

import json
import logging
import os
import threading
import time
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.evaluate import run_models
from monitor.cli.options import DEFAULT_CONFIG, IgnoredConfigOption, ListenOption
from monitor.cli.service import run_service
from monitor.errors import RocwatchError, UsageError

if TYPE_CHECKING:
    from monitor.config.settings import Settings

_STORE_VARIABLE = "ROCWATCH_DEMO_STORE"
_SETTINGS_FILE, _LOG_FILE, _STORE_FILE = "rocwatch.yaml", "predictions.db", "rocwatch.db"
# Contains the log's first day, and marks the directory's files as written by the demo.
_MARKER_FILE = ".rocwatch-demo"
_LOG_REFRESH_SECONDS = 600
_SETTINGS_TEMPLATE = """\
# Written by `rocwatch demo`. The data are synthetic.
{service}models:
  - name: fraud
    source: {{url: "sqlite:///{log}", table: payments}}
    columns: {{label_time: chargeback_at, challengers: [score_next]}}
    labels: {{delay: {delay}d}}
    segments: [country, device]
    features: [amount, account_age_days]
    baseline: {{start: {start}, end: {end}}}
    threshold: 0.5
  - name: spam
    source: {{url: "sqlite:///{log}", table: messages}}
    columns: {{version: model_version}}
    segments: [language]
# notify:
#   - {{name: hook, webhook: "http://localhost:8080/drift"}}
"""


def run_demo(
    directory: Annotated[
        Path, typer.Option("--dir", metavar="DIR", help="The output directory.")
    ] = Path("rocwatch-demo"),
    once: Annotated[bool, typer.Option("--once", help="Exit instead of serving.")] = False,
    listen: ListenOption = None,
    store: Annotated[
        str | None, typer.Option(metavar="URL", envvar=_STORE_VARIABLE, help="A PostgreSQL store.")
    ] = None,
    external_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The public URL of the pages.")
    ] = None,
    config: IgnoredConfigOption = DEFAULT_CONFIG,
) -> None:
    """Write synthetic logs with a broken feature and a bad canary, evaluate and serve them."""
    from monitor.cli.context import configure_logging, load_command_settings
    from monitor.config.urls import check_link_base

    if external_url:
        # Validated before it is written, because an invalid URL may contain a password.
        try:
            check_link_base(external_url)
        except ValueError as error:
            raise UsageError(f"--external-url {error}.") from None
    if store:
        # The settings file references the variable, and so contains no password.
        os.environ[_STORE_VARIABLE] = store
    service_settings = {
        "store": store and f"${{{_STORE_VARIABLE}}}",
        "listen": listen,
        "external_url": external_url,
    }
    try:
        first_day = _write_demo_files(directory, service_settings)
    except OSError as error:
        raise RocwatchError(f"Cannot write the demo to {directory}: {error.strerror}.") from None
    settings_path = directory / _SETTINGS_FILE
    load_settings = partial(load_command_settings, settings_path, listen)
    settings = load_settings()
    day_range = f"{first_day} to {_get_yesterday()}"
    print(f"A synthetic log of predictions, {day_range}, is in {directory}.")
    configure_logging(logging.WARNING)
    if not run_models(settings) and once:
        raise typer.Exit(RocwatchError.exit_code)
    _print_timelines(settings, first_day)
    print(f"\nTry `rocwatch alerts -c {settings_path}`, and likewise `drift` and `results`.")
    if once:
        return
    threading.Thread(
        target=_extend_log_periodically, args=[directory, first_day], daemon=True
    ).start()
    banner = f"Open {settings.link_base}/ for the pages, or /metrics. Ctrl-C stops it."
    run_service(load_settings, on_listening=partial(print, banner, flush=True))


def _write_demo_files(directory: Path, service_settings: dict[str, str | None]) -> date:
    """Return the log's first day. A repeated call extends the log and preserves the settings."""
    from monitor.onboarding import demo_data

    marker_path, settings_path = directory / _MARKER_FILE, directory / _SETTINGS_FILE
    if not marker_path.exists():
        for name in (_SETTINGS_FILE, _LOG_FILE, _STORE_FILE):
            if os.path.lexists(directory / name):
                raise UsageError(
                    f"The demo did not create {directory / name}. Choose another --dir."
                )
        directory.mkdir(parents=True, exist_ok=True)
        marker_path.write_text(str(_get_yesterday() - timedelta(demo_data.INITIAL_DAYS - 1)))
    first_day = date.fromisoformat(marker_path.read_text().strip())
    demo_data.extend_log(directory / _LOG_FILE, first_day, _get_yesterday())
    if not settings_path.exists():
        service_lines = "".join(
            f"{name}: {json.dumps(value)}\n" for name, value in service_settings.items() if value
        )
        baseline_end = first_day + timedelta(demo_data.BASELINE_DAYS - 1)
        settings_path.write_text(
            _SETTINGS_TEMPLATE.format(
                service=service_lines,
                log=_LOG_FILE,
                start=first_day,
                end=baseline_end,
                delay=demo_data.LABEL_DELAY_DAYS,
            )
        )
    return first_day


def _print_timelines(settings: Settings, first_day: date) -> None:
    from monitor.cli.context import query_store
    from monitor.cli.demo_timeline import format_timeline
    from monitor.store.alerts import find_open_alerts

    for model in settings.models:
        alerts = list(query_store(settings, partial(find_open_alerts, model=model.name)))
        print("", *format_timeline(model, alerts, first_day, settings.link_base), sep="\n")


def _extend_log_periodically(directory: Path, first_day: date) -> None:
    """Append each new day, so that a demo that is left running raises no no-data alert."""
    from monitor.onboarding.demo_data import extend_log

    while True:
        time.sleep(_LOG_REFRESH_SECONDS)
        extend_log(directory / _LOG_FILE, first_day, _get_yesterday())


def _get_yesterday() -> date:
    return datetime.now(UTC).date() - timedelta(days=1)
