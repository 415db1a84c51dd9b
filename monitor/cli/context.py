"""What commands set up before they work: settings, logging, the store and a progress bar."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa

from monitor.cli.process_tuning import defer_unused_imports
from monitor.config.loader import load_settings
from monitor.config.settings import Settings
from monitor.config.types import parse_address
from monitor.errors import ModelBusyError, UsageError
from monitor.store.database import Store
from monitor.store.migrate import is_initialized, migrate_store

if TYPE_CHECKING:
    from structlog.typing import Processor

    from monitor.pipeline.context import ProgressCallback

_LOCK_RETRY_SECONDS = 0.3
_MIN_PROGRESS_BAR_DAYS = 8


def load_command_settings(path: Path, listen: str | None = None) -> Settings:
    """Load the settings at `path`. `listen`, the value of --listen, overrides their address."""
    defer_unused_imports()
    settings = load_settings(path)
    if not listen:
        return settings
    try:
        return settings.model_copy(update={"listen": parse_address(listen)})
    except ValueError as error:
        raise UsageError(f"--listen {error}.") from None


def configure_logging(level: int = logging.INFO) -> None:
    """Log to standard error: plain lines on a terminal, and JSON lines elsewhere."""
    import structlog
    from structlog import processors

    is_terminal = sys.stderr.isatty()
    renderer = structlog.dev.ConsoleRenderer() if is_terminal else processors.JSONRenderer()
    shared_processors: list[Processor] = [processors.add_log_level, processors.TimeStamper("iso")]
    structlog.configure(
        [*shared_processors, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        # sys.stderr is looked up on each call, because a progress bar replaces it.
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*shared_processors, processors.format_exc_info], processor=renderer
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)


@contextmanager
def open_migrated_store(settings: Settings) -> Iterator[Store]:
    with Store(settings.store) as store:
        migrate_store(store)
        yield store


@contextmanager
def connect_to_existing_store(settings: Settings) -> Iterator[sa.Connection | None]:
    """Yield a read connection, or None if there is no store yet. Never creates one."""
    with Store(settings.store) as store:
        if is_initialized(store):
            with store.read() as connection:
                yield connection
        else:
            yield None


def query_store[Item](
    settings: Settings, query: Callable[[sa.Connection], Iterable[Item]]
) -> Iterator[Item]:
    """Stream the items of `query`, or none if there is no store yet."""
    with connect_to_existing_store(settings) as connection:
        if connection:
            yield from query(connection)


def retry_while_locked[Result](operation: Callable[[], Result]) -> Result:
    """Call `operation` until no other process holds its model's lock, and return its result."""
    is_first_attempt = True
    while True:
        try:
            return operation()
        except ModelBusyError as error:
            if is_first_attempt:
                print(f"{error} Waiting for it.", file=sys.stderr)
            is_first_attempt = False
            time.sleep(_LOCK_RETRY_SECONDS)


@contextmanager
def show_progress_bar(title: str) -> Iterator[ProgressCallback]:
    """Yield a callback that draws a bar for long ranges on a terminal. Elsewhere logs suffice."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(title, visible=False)
        yield lambda stage, completed_days, total_days: bar.update(
            task,
            description=f"{title}: {stage}",
            completed=completed_days,
            total=total_days,
            visible=total_days >= _MIN_PROGRESS_BAR_DAYS,
        )
