"""One file for each thing that a recording measures. A probe records, and judges nothing."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):  # Defining a probe registers it.
    importlib.import_module(f"{__name__}.{_module.name}")
