"""Log messages of `evaluate`, `tune` and `train`."""

import logging
import sys


def log_message(message: str) -> None:
    """Logs at level INFO, or prints to standard error if logging is not configured."""
    logger = logging.getLogger("forevec")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    if logger.hasHandlers():
        logger.info(message)
    elif logger.isEnabledFor(logging.INFO):
        print(message, file=sys.stderr, flush=True)
