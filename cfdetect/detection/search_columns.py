"""The columns that fits of a slot use in place of the pilots when users have offsets."""

import numpy as np

from cfdetect.offsets import OffsetRange, build_dictionary


def build_search_columns(
    pilots: np.ndarray, offset_range: OffsetRange | None, window_length: int
) -> np.ndarray:
    """Returns the dictionary of `pilots` `[symbol, user]` as one matrix.

    Args:
        pilots: At any scale.
        offset_range: The offsets to cover. With None, the pilots are only padded to the window.
        window_length: The number of received samples per slot.

    Returns:
        `[window_length, column × user]`. Column i belongs to user i modulo the user count.
    """
    if offset_range is None or offset_range.is_synchronous:
        return np.pad(pilots, ((0, window_length - len(pilots)), (0, 0)))
    return build_dictionary(pilots, offset_range, window_length).columns.reshape(window_length, -1)
