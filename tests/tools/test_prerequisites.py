"""What `make test` does on a machine that lacks a browser or a compiler."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.support.kernel import ROOT
from tools import prerequisites
from tools.prerequisites import COMPILER


@pytest.mark.parametrize("ci", ["", "true"])
def test_a_missing_compiler_is_a_skip_with_advice_and_in_ci_a_failure(tmp_path, ci):
    lesson = "notebooks/07-gil-and-cpp.ipynb"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--nbval", lesson],
        cwd=ROOT,
        env={**os.environ, "CXX": str(tmp_path / "missing"), "CI": ci},
        capture_output=True,
        text=True,
    )
    assert done.returncode == (1 if ci else 0), done.stdout
    assert COMPILER.command in (done.stdout if ci else done.stdout.splitlines()[-2])


@pytest.mark.parametrize(
    ("user", "tools", "installs_with"),
    [
        (0, {"apt-get": 0}, "env"),
        (1000, {"apt-get": 0, "sudo": 0}, "sudo"),
        (1000, {"apt-get": 0, "sudo": 1}, None),  # It would ask for a password.
        (1000, {"apt-get": 0}, None),
        (0, {}, None),
    ],
)
def test_it_installs_what_it_can_without_a_password(
    monkeypatch, tmp_path, user, tools, installs_with
):
    for name, status in tools.items():
        (tmp_path / name).write_text(f"#!/bin/sh\nexit {status}\n")
        (tmp_path / name).chmod(0o755)
    commands = []
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: user)
    monkeypatch.setattr(prerequisites, "_attempt", lambda *command: commands.append(command))
    for name in ("BROWSER", "COMPILER"):
        missing = replace(getattr(prerequisites, name), is_present=lambda: False)
        monkeypatch.setattr(prerequisites, name, missing)

    prerequisites.main()

    *by_apt, download = commands
    assert "playwright" in download and ("--with-deps" in download) == bool(installs_with)
    assert [command[0] for command in by_apt] == [installs_with] * (3 if installs_with else 0)
    assert not by_apt or ("chromium" in by_apt[1] and "g++" in by_apt[2])
