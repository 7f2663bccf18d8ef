"""Runs the tests on the oldest and the newest versions that we support, from conda-forge.

`make test` covers the versions in between. Arguments after `--` go to pytest.
"""

import argparse
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
_PRINT_VERSIONS = """
import platform
from importlib.metadata import version
found = [f"{name} {version(name)}" for name in ("torch", "IPython", "ipykernel")]
print(f"Python {platform.python_version()}", *found, sep=", ")
"""


@dataclass(frozen=True)
class Environment:
    from_conda: tuple[str, ...]
    from_pip: tuple[str, ...] = ()


ENVIRONMENTS = {
    "oldest": Environment(
        ("python=3.10", "pytorch=2.9*=cpu_generic*"), ("ipython==8.*", "ipykernel==6.*")
    ),
    "newest": Environment(("python=3.13", "pytorch-cpu=2.14")),
}


def _output(prefix: Path, code: str) -> str:
    return subprocess.check_output([prefix / "bin/python", "-c", code], text=True).strip()


def create(prefix: Path, environment: Environment) -> None:
    if shutil.which("micromamba") is None:
        sys.exit(
            "micromamba is not on the PATH. It makes these environments: see "
            "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
        )
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    command = ["micromamba", "create", *options, "--prefix", str(prefix)]
    subprocess.run([*command, *environment.from_conda, "pip"], check=True)


def install(prefix: Path, environment: Environment) -> None:
    torch = _output(prefix, "from importlib.metadata import version; print(version('torch'))")
    # With torch pinned, a conflict is an error, and not gigabytes of another build.
    wanted = [f"torch=={torch}", *environment.from_pip, "--editable", ".[dev]"]
    pip = [str(prefix / "bin/python"), "-m", "pip", "install", "--quiet"]
    subprocess.run([*pip, *wanted], check=True, cwd=ROOT)


def run_tests(prefix: Path, arguments: list[str]) -> tuple[bool, str]:
    report = prefix / "report.xml"
    report.unlink(missing_ok=True)
    # Without --nbval no notebook runs: their outputs are those of one version of torch.
    command = [str(prefix / "bin/python"), "-m", "pytest", f"--junitxml={report}", *arguments]
    path = f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"
    status = subprocess.run(command, cwd=ROOT, env={**os.environ, "PATH": path}).returncode
    if not report.exists():
        return False, f"pytest ended with status {status}"
    totals = next(ElementTree.parse(report).iter("testsuite")).attrib
    failed, skipped = int(totals["failures"]) + int(totals["errors"]), int(totals["skipped"])
    passed = int(totals["tests"]) - failed - skipped
    return status == 0, f"{passed} passed, {skipped} skipped, {failed} failed"


def check(prefix: Path, environment: Environment, arguments: list[str]) -> tuple[bool, str]:
    try:
        if not (prefix / "bin/python").exists():
            create(prefix, environment)
        install(prefix, environment)
        versions = _output(prefix, _PRINT_VERSIONS)
    except subprocess.CalledProcessError as error:
        return False, f"could not be set up, for the reason above (status {error.returncode})"
    has_passed, counts = run_tests(prefix, arguments)
    return has_passed, f"{versions}: {counts}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=ENVIRONMENTS, help="one environment instead of all")
    parser.add_argument(
        "--folder", type=Path, default=ROOT / ".versions", help="where the environments are kept"
    )
    parser.add_argument("pytest", nargs="*", help="arguments for pytest")
    options = parser.parse_args()
    results = {
        name: check(options.folder.resolve() / name, environment, options.pytest)
        for name, environment in ENVIRONMENTS.items()
        if options.only in (None, name)
    }
    for name, (_, summary) in results.items():
        print(f"{name}: {summary}")
    sys.exit(not all(has_passed for has_passed, _ in results.values()))


if __name__ == "__main__":
    main()
