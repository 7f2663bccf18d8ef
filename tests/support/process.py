"""Runs code in a fresh Python process."""

import os
import subprocess
import sys
import textwrap

from tests.support.kernel import PATIENCE, ROOT, skip_if_devices_cannot_be_simulated


def run_script(folder, source, *, env=None, check=True):
    script = folder / "script.py"
    script.write_text(textwrap.dedent(source))
    done = subprocess.run(
        [sys.executable, script],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
    )
    skip_if_devices_cannot_be_simulated(done.stderr)
    assert not check or done.returncode == 0, (done.returncode, done.stdout, done.stderr)
    return done
