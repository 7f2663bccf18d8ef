"""The versions that a maintainer will ask for. Initialises no accelerator."""

import functools
import os
import platform
from importlib import metadata

import torch

from .._version import __version__


def _installer() -> str | None:
    try:
        return (metadata.distribution("torch").read_text("INSTALLER") or "").strip() or None
    except metadata.PackageNotFoundError:
        return None


@functools.cache
def _installation() -> dict[str, str | None]:
    return {
        "autograd_magic": __version__,
        "torch": str(torch.__version__),
        "torch_installed_by": _installer(),
        "python": platform.python_version(),
        "os": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cuda": torch.version.cuda,
    }


def environment() -> dict[str, str | None]:
    cudnn = torch.backends.cudnn.version() if torch.cuda.is_initialized() else None
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return {
        **_installation(),
        "cudnn": None if cudnn is None else str(cudnn),
        "rank": str(torch.distributed.get_rank()) if distributed else os.environ.get("RANK"),
    }
