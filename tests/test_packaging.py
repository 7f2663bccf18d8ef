import json
import subprocess
import sys
import zipfile

from tests.support.kernel import ROOT


def test_a_wheel_is_built_without_node_and_carries_the_extension(tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(command, cwd=ROOT, env={"PATH": ""}, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = wheel.namelist()
        manifest = next(name for name in names if name.endswith("autograd-magic/package.json"))
        entry = json.loads(wheel.read(manifest))["jupyterlab"]["_build"]["load"]
    assert "share/jupyter/labextensions" in manifest
    assert manifest.replace("package.json", entry) in names
    assert {f"autograd_magic/static/{x}.js" for x in ("viewer", "loader", "standIn")} <= set(names)
    assert any(name.endswith("jupyter_server_config.d/autograd_magic.json") for name in names)
