"""matplotlib pictures of a trace. None of them goes through pyplot."""

import logging
from importlib import import_module


def _load_fonts_quietly() -> None:
    """Hides matplotlib's message that it is building its font cache, which would fail nbval."""
    logger = logging.getLogger("matplotlib.font_manager")

    def should_log(record: logging.LogRecord) -> bool:
        return "building the font cache" not in record.getMessage()

    logger.addFilter(should_log)
    try:
        import_module("matplotlib.font_manager")
    finally:
        logger.removeFilter(should_log)


_load_fonts_quietly()
