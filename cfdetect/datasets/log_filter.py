"""Suppression of a deprecation warning that TFDS causes itself."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def suppress_dtype_warning() -> Iterator[None]:
    """Filters the warning about `FeatureConnector.dtype`, which TFDS's own byte decoder uses."""

    def keep_record(record: logging.LogRecord) -> bool:
        return "FeatureConnector.dtype" not in str(record.msg)

    logger = logging.getLogger("absl")
    logger.addFilter(keep_record)
    try:
        yield
    finally:
        logger.removeFilter(keep_record)
