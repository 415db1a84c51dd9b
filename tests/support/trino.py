"""A Trino cluster on loopback: a coordinator that does no work itself, and one worker."""

import json
import os
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import MappingProxyType

import polars as pl

from tests.support.servers import find_free_port, find_program, run_server, wait_until
from tests.support.warehouses import Warehouse

_INSERT_BATCH_SIZE = 3000


class TrinoWarehouse(Warehouse):
    type_names = MappingProxyType({"TIMESTAMP": "TIMESTAMP(6)"})

    def __init__(self, port, schema="default"):
        super().__init__(f"trino://rocwatch@127.0.0.1:{port}/memory/{schema}")
        self._port, self._schema = port, schema

    def create_schema(self, name):
        """Return a warehouse for the new schema `name`."""
        self.execute(f"CREATE SCHEMA {name}")
        return TrinoWarehouse(self._port, name)

    def append(self, table, rows):
        """Send the rows as JSON, since Trino plans a long VALUES list very slowly."""
        types = [sql_type for _, sql_type, *_ in self.execute(f"DESCRIBE {table}")]
        values = ", ".join(f"CAST(r[{i}] AS {sql_type})" for i, sql_type in enumerate(types, 1))
        for batch in rows.cast(pl.String).iter_slices(_INSERT_BATCH_SIZE):
            text = json.dumps(batch.rows()).replace("'", "''")
            array = f"CAST(json_parse('{text}') AS ARRAY(ARRAY(VARCHAR)))"
            self.execute(f"INSERT INTO {table} SELECT {values} FROM UNNEST({array}) t(r)")

    def execute(self, statement):
        import trino

        options = {"user": "test", "catalog": "memory", "schema": self._schema, "timezone": "UTC"}
        with trino.dbapi.connect("127.0.0.1", self._port, **options) as connection:
            return connection.cursor().execute(statement).fetchall()

    def has_worker(self):
        import trino

        try:
            return self.execute("SELECT 1 FROM system.runtime.nodes WHERE NOT coordinator")
        except trino.exceptions.Error, trino.exceptions.HttpError:
            return False


@contextmanager
def run_trino_cluster(directory):
    """Yield a TrinoWarehouse. ROCWATCH_TRINO names the conda prefix that has the server."""
    prefix = Path(os.environ.get("ROCWATCH_TRINO", "/usr/local"))
    launcher = find_program("trino-server", directories=[prefix / "bin"])
    environment = os.environ | {"PATH": f"{launcher.parent}{os.pathsep}{os.environ['PATH']}"}
    plugins = directory / "plugin"
    plugins.mkdir()
    (plugins / "memory").symlink_to(next(launcher.parents[1].glob("**/plugin/memory")))
    coordinator_port = find_free_port()
    with ExitStack() as stack:
        for name, port in (("coordinator", coordinator_port), ("worker", find_free_port())):
            etc = _write_node_config(directory / name, port, coordinator_port, plugins)
            # conda-forge's launcher has no #! line.
            command = [
                "sh",
                launcher,
                "run",
                "--etc-dir",
                etc,
                "--data-dir",
                directory / name / "data",
            ]
            stack.enter_context(
                run_server(command, port, directory / name / "log", env=environment)
            )
        warehouse = TrinoWarehouse(coordinator_port)
        wait_until(warehouse.has_worker, "Trino's worker", 240)
        yield warehouse


def _write_node_config(node, port, coordinator_port, plugins):
    is_coordinator = port == coordinator_port
    settings = [
        f"coordinator={str(is_coordinator).lower()}",
        f"http-server.http.port={port}",
        f"discovery.uri=http://127.0.0.1:{coordinator_port}",
        f"plugin.dir={plugins}",
    ]
    if is_coordinator:
        settings.append("node-scheduler.include-coordinator=false")
    files = {
        "config.properties": settings,
        "node.properties": [
            "node.environment=test",
            f"node.id={node.name}",
            "node.bind-ip=127.0.0.1",
            "node.internal-address=127.0.0.1",
        ],
        "jvm.config": ["-Xmx2G", "-XX:+UseG1GC", "-Duser.timezone=Pacific/Auckland"],
        "catalog/memory.properties": ["connector.name=memory"],
    }
    (node / "etc/catalog").mkdir(parents=True)
    for name, lines in files.items():
        (node / "etc" / name).write_text("\n".join(lines) + "\n")
    return node / "etc"
