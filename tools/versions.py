"""Runs the tests on the oldest and the newest versions that we support, and on Colab's.

`make test` covers the versions in between. Arguments after `--` go to pytest.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parent.parent
COLAB_PINS = ROOT / "tools" / "colab-pins.txt"
_PRINT_VERSIONS = """
import platform
from importlib.metadata import version
found = [f"{name} {version(name)}" for name in ("torch", "IPython", "ipykernel")]
print(f"Python {platform.python_version()}", *found, sep=", ")
"""


@dataclass(frozen=True)
class Environment:
    from_conda: tuple[str, ...]
    from_pip: tuple[str, ...]
    """What a user has before installing us, as arguments for pip."""
    extra: str = "dev"


# conda-forge's torch is a small CPU build. The releases that it lacks come from PyPI, with CUDA.
ENVIRONMENTS = {
    "oldest": Environment(
        ("python=3.10", "pytorch=2.9*=cpu_generic*"), ("ipython==8.*", "ipykernel==6.*")
    ),
    # JupyterLab would replace some of Colab's packages.
    "colab": Environment(("python=3.13",), ("--requirement", str(COLAB_PINS)), extra="test"),
    "newest": Environment(("python=3.14",), ("torch==2.16.0", "ipython")),
}


class SetUpError(Exception):
    pass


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


def _pip(prefix: Path, *arguments: str) -> str:
    command = [str(prefix / "bin/python"), "-m", "pip", *arguments]
    return subprocess.check_output(command, text=True, cwd=ROOT)


def _would_replace(prefix: Path, requirement: str) -> list[str]:
    """The packages in the environment that a user's `pip install` would put others in place of."""
    listed = json.loads(_pip(prefix, "list", "--format=json"))
    present = {canonicalize_name(package["name"]) for package in listed} - {"autograd-magic"}
    report = json.loads(_pip(prefix, "install", "--quiet", "--dry-run", "--report=-", requirement))
    coming = {canonicalize_name(package["metadata"]["name"]) for package in report["install"]}
    return sorted(present & coming)


def install(prefix: Path, environment: Environment) -> None:
    _pip(prefix, "install", "--quiet", *environment.from_pip)
    if replaced := _would_replace(prefix, "."):
        raise SetUpError(f"installing us would replace {', '.join(replaced)}")
    torch = _output(prefix, "from importlib.metadata import version; print(version('torch'))")
    # With these pinned, a conflict is an error, and not a test of other versions.
    pinned = [f"torch=={torch}", *environment.from_pip]
    _pip(prefix, "install", "--quiet", *pinned, "--editable", f".[{environment.extra}]")


def run_tests(prefix: Path, arguments: list[str]) -> tuple[bool, str]:
    report = prefix / "report.xml"
    report.unlink(missing_ok=True)
    # Without --nbval no notebook runs: their outputs are those of one version of torch.
    options = ["-n", "2", "--dist", "loadscope", f"--junitxml={report}", *arguments]
    command = [str(prefix / "bin/python"), "-m", "pytest", *options]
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
    except SetUpError as error:
        return False, str(error)
    has_passed, counts = run_tests(prefix, arguments)
    return has_passed, f"{versions}: {counts}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", choices=ENVIRONMENTS, action="append", help="this environment; can be repeated"
    )
    parser.add_argument(
        "--folder", type=Path, default=ROOT / ".versions", help="where the environments are kept"
    )
    parser.add_argument("pytest", nargs="*", help="arguments for pytest")
    options = parser.parse_args()
    results = {
        name: check(options.folder.resolve() / name, ENVIRONMENTS[name], options.pytest)
        for name in options.only or ENVIRONMENTS
    }
    for name, (_, summary) in results.items():
        print(f"{name}: {summary}")
    sys.exit(not all(has_passed for has_passed, _ in results.values()))


if __name__ == "__main__":
    main()
