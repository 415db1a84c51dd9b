"""The demo on PostgreSQL, with a real Prometheus and Alertmanager around it."""

import json
import os
import signal
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache

import httpx
import numpy as np
import polars as pl
import psycopg
import pytest

from monitor.onboarding.demo_data import INITIAL_DAYS
from tests.support.alertmanager import run_alertmanager
from tests.support.grafana import DashboardView, create_reader, run_transformer
from tests.support.project import run_cli
from tests.support.prometheus import Prometheus, Scrape, run_prometheus
from tests.support.receiver import Receiver
from tests.support.servers import find_free_port, run_server, wait_until
from tests.support.warehouses import Warehouse

MULTICLASS_MODEL = 'pets\\"Bob\'s"'
ROCWATCH = sys.executable, "-m", "monitor"


@dataclass(frozen=True, eq=False)
class Stack:
    config: os.PathLike
    address: str
    prometheus: Prometheus
    reader: psycopg.Connection
    receiver: Receiver

    def open_dashboard(self, name, **selections):
        return DashboardView(name, self.prometheus, self.reader, **selections)

    def scrape_metrics(self):
        return Scrape(httpx.get(f"http://{self.address}/metrics").text)

    @cache  # noqa: B019
    def get_cli_json(self, *arguments):
        return run_cli(*arguments, "--format", "json", "-c", self.config).json


def create_multiclass_model(directory):
    """Return a multi-class model with special characters, an AUC drop and a day without labels."""
    random, today = np.random.default_rng(1), datetime.now(UTC).date()
    days = [today - timedelta(days=offset) for offset in range(12, 0, -1)]
    classes, row_count = ["cat", "007", "ox"], 900
    frames = []
    for day in days:
        label, shop = random.integers(0, 3, row_count), random.integers(0, 3, row_count)
        scores = random.normal(size=(row_count, 3)) + 2 * np.eye(3)[label]
        if day > days[-5]:
            scores[shop == 0, 0] = random.normal(size=(shop == 0).sum())
        columns = {
            "ts": f"{day} 12:00:00",
            "shop": pl.Series(["O'Neil 15\" <b>,$x=1", "日本\n", None]).gather(shop),
            "label": [
                classes[index] if day < days[-1] or row < 90 else None
                for row, index in enumerate(label)
            ],
        }
        frames.append(pl.DataFrame(columns | {f"p{index}": scores[:, index] for index in range(3)}))
    source = Warehouse(f"sqlite:///{directory}/pets.db")
    source.load("log", pl.concat(frames))
    return {
        "name": MULTICLASS_MODEL,
        "source": {"url": source.url, "table": "log"},
        "columns": {"classes": {name: f"p{index}" for index, name in enumerate(classes)}},
        "segments": ["shop"],
        "baseline": {"start": str(days[0]), "end": str(days[5])},
    }


def write_demo_settings(config):
    """Write settings, which the demo keeps, for its fraud log alone and with its final labels."""
    first_day = datetime.now(UTC).date() - timedelta(days=INITIAL_DAYS)
    config.parent.mkdir()
    (config.parent / ".rocwatch-demo").write_text(str(first_day))
    config.write_text(f"""\
store: ${{ROCWATCH_DEMO_STORE}}
models:
  - name: fraud
    source: {{url: "sqlite:///predictions.db", table: predictions}}
    columns: {{challengers: [score_next]}}
    segments: [country, device]
    baseline: {{start: {first_day}, end: {first_day + timedelta(days=27)}}}
    threshold: 0.5
""")


@pytest.fixture(scope="module")
def stack(postgres, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stack")
    store, port = postgres.create_database(), find_free_port()
    config, address = directory / "demo/rocwatch.yaml", f"127.0.0.1:{port}"
    write_demo_settings(config)
    with ExitStack() as servers:
        servers.enter_context(pytest.MonkeyPatch.context()).setenv("ROCWATCH_DEMO_STORE", store)
        receiver, webhook = servers.enter_context(Receiver()), servers.enter_context(Receiver())
        alertmanager = servers.enter_context(run_alertmanager(directory, receiver.url))
        # One daemon under two names simulates two replicas.
        targets = [address, f"localhost:{port}"]
        server = servers.enter_context(run_prometheus(directory, targets, alertmanager.port))
        demo = [*ROCWATCH, "demo", "--dir", config.parent, "--listen", address]
        daemon = servers.enter_context(run_server(demo, port, directory / "daemon.log"))
        reader = servers.enter_context(psycopg.connect(create_reader(store), autocommit=True))
        stack, multiclass_model = (
            Stack(config, address, server, reader, receiver),
            create_multiclass_model(directory),
        )
        wait_until(lambda: len(server.query("rocwatch_runs_total == 1")) == 2, "the first run")
        # The new range makes the daemon reread recent days, so that counters increase.
        with config.open("a") as file:
            print(
                "    tpr_change_range: [0, 0.2]",
                f"  - {json.dumps(multiclass_model)}",
                sep="\n",
                file=file,
            )
            print("notify:", json.dumps([{"name": "hook", "webhook": webhook.url}]), file=file)
        daemon.send_signal(signal.SIGHUP)
        webhook.wait_for_requests(2)
        wait_until(lambda: is_daemon_idle(stack.scrape_metrics()), "the second run")
        recent_scrapes = f"timestamp(rocwatch_build_info) > {time.time() + 1}"
        wait_until(lambda: len(server.query(recent_scrapes)) == 2, "two more scrapes")
        yield stack


def is_daemon_idle(scrape):
    """Return whether all runs have finished and all messages are delivered."""
    runs = sum(scrape.get_values_by_label("model", "runs_total", outcome="success").values())
    return runs == 3 and scrape.get_value("outbox_messages", state="pending") == 0


@pytest.fixture(scope="module")
def transform():
    with run_transformer() as transform_frames:
        yield transform_frames
