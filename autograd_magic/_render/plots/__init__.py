"""matplotlib pictures of a trace. None of them goes through pyplot."""

import logging
from importlib import import_module


def _load_fonts_quietly() -> None:
    """On a new machine matplotlib may say that it is building its font cache, failing nbval."""
    logger = logging.getLogger("matplotlib.font_manager")

    def is_news(record: logging.LogRecord) -> bool:
        return "building the font cache" not in record.getMessage()

    logger.addFilter(is_news)
    try:
        import_module("matplotlib.font_manager")
    finally:
        logger.removeFilter(is_news)


_load_fonts_quietly()
