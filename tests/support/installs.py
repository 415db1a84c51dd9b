"""Copies the project, and checks an installation of it."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.support.servers import find_program
from tests.support.shared import ROOT


def run_command(*command, **options):
    """Return the standard output of `command`, which must exit with status 0."""
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def find_deployment_tool(name):
    """Return the path of `name`, on the PATH or where .ci/run installs it."""
    return find_program(name, directories=[ROOT / ".tools/deploy/bin"])


def copy_project(target, *paths):
    """Copy the files under `paths` that git does not ignore, committed or not, to `target`."""
    git_arguments = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listing = run_command(find_program("git"), *git_arguments, "--", *paths, cwd=ROOT)
    for name in listing.split("\0")[:-1]:
        if os.path.lexists(ROOT / name):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name, follow_symlinks=False)
    return target


def assert_library_works(environment, directory, package_parent):
    """Assert that the `environment` imports a typed, working `rocwatch` from `package_parent`."""
    script = (
        "import polars, rocwatch; "
        "data = polars.DataFrame({'score': [1, 3, 2, 4], 'label': [0, 0, 1, 1]}); "
        "print(rocwatch.compute_metrics(data)['auc'][0], rocwatch.__file__)"
    )
    output = run_command(environment / "bin/python", "-I", "-c", script, cwd=directory)
    auc, module_path = output.strip().split(" ", 1)
    assert auc == "0.75" and Path(module_path).is_relative_to(package_parent)
    assert Path(module_path).with_name("py.typed").is_file()


def assert_standalone_install(environment, directory):
    """Assert that the package in the virtual `environment` runs the demo, library and export."""
    directory.mkdir()
    scripts = environment / "bin"
    module_path = run_command(
        scripts / "python", "-c", "import monitor; print(monitor.__file__)", cwd=directory
    )
    assert module_path.startswith(str(environment))
    assert_library_works(environment, directory, environment)
    assert "synthetic" in run_command(scripts / "rocwatch", "demo", "--once", cwd=directory).lower()
    alerts = run_command(
        scripts / "rocwatch", "alerts", "--format", "csv", cwd=directory / "rocwatch-demo"
    )
    assert "critical" in alerts
    run_command(scripts / "rocwatch", "export", "exported", cwd=directory)
    assert list(directory.glob("exported/grafana/dashboards/*.json"))
    assert (directory / "exported/prometheus/rules.yml").is_file()
