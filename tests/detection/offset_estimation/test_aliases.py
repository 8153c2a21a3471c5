import numpy as np
import pytest

from cfdetect.detection.offset_estimation import validate_distinguishable
from cfdetect.detection.offset_estimation.aliases import find_alias_in_range
from cfdetect.errors import InputError
from cfdetect.offsets import OffsetRange, PathModel


@pytest.mark.parametrize(
    ("offset_range", "message"),
    [
        (OffsetRange(frequency_offset_cycles=(-0.5, 0.5)), "frequency offset of -?1 cycles"),
        (OffsetRange("frequency", (0, 0), 2), "delay of -?1 symbols"),
    ],
)
def test_dft_alias_is_rejected(offset_range, message):
    with pytest.raises(InputError, match=rf"{message} turns the pilot of user \d+ into"):
        validate_distinguishable(np.fft.fft(np.eye(16)), offset_range, 16)


@pytest.mark.parametrize(("width", "has_alias"), [(0.9, False), (0.94, True)])
def test_dft_alias_starts_at_closed_form_width(width, has_alias):
    # sinc(1 − width) = 0.99 at a width of 0.922.
    offset_range = OffsetRange(frequency_offset_cycles=(0, width))
    assert bool(find_alias_in_range(np.fft.fft(np.eye(16)), offset_range, 16)) == has_alias


@pytest.mark.parametrize(("max_delay", "has_alias"), [(3, False), (4, True)])
def test_zadoff_chu_alias_starts_at_shift_spacing(zadoff_chu_pilots, max_delay, has_alias):
    offset_range = OffsetRange("time", (0, max_delay))
    assert bool(find_alias_in_range(zadoff_chu_pilots[:, :28:4], offset_range, 31)) == has_alias


def test_joint_alias_names_users_and_offsets(draw_pilots):
    pilots, offset_range = draw_pilots(20, 30), OffsetRange("time", (0, 3), 0, (-1, 1))
    validate_distinguishable(pilots, offset_range, 20)
    pilots[:, 7] = PathModel("time", 20, 20).apply_offsets(pilots[:, 2], 1.5, -0.7)
    with pytest.raises(
        InputError, match=r"1.5 symbols and .* -0.7 cycles .* user 2 into .* user 7"
    ):
        validate_distinguishable(pilots, offset_range, 20)
