"""The `rocwatch` command. Commands import their dependencies lazily, so that --help is fast."""

import gc
import sys
from typing import Annotated

import typer

from monitor.cli import (
    alerts,
    backtest,
    baseline,
    check,
    compare,
    demo,
    drift,
    evaluate,
    exclude,
    explain,
    export,
    init,
    report,
    results,
    service,
    silence,
    summary,
)
from monitor.cli.process_tuning import tune_process
from monitor.errors import RocwatchError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("demo")(demo.run_demo)
app.command("init")(init.write_initial_settings)
app.command("check")(check.check_settings)
app.command("run")(service.run_daemon)
app.command("evaluate")(evaluate.evaluate_models)
app.command("results")(results.list_results)
app.command("curve")(results.print_curve)
app.command("baseline")(baseline.show_baselines)
app.command("drift")(drift.list_drift)
app.command("explain")(explain.explain_drop)
app.command("summary")(summary.summarize_periods)
app.command("compare")(compare.compare_file)
app.command("backtest")(backtest.backtest_models)
app.command("report")(report.write_report)
app.command("export")(export.export_deploy_files)
app.command("migrate")(service.migrate_store_schema)
app.command("schema")(service.print_settings_schema)
app.add_typer(alerts.app, name="alerts")
app.add_typer(exclude.app, name="exclude")
app.add_typer(silence.app, name="silence")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"rocwatch {version('rocwatch')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Tells a team when its production classifier has got worse."""


def main() -> None:
    tune_process()
    try:
        app(prog_name="rocwatch")
    except RocwatchError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
    finally:
        # Skips the garbage collection at interpreter shutdown.
        gc.freeze()
