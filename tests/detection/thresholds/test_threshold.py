import pytest

from cfdetect.detection.thresholds import Threshold
from cfdetect.errors import InputError


@pytest.mark.parametrize("text", ["", "[]", "3", '{"format_version": 1}', '{"format_version": 3}'])
def test_load_rejects_other_json(tmp_path, text):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(InputError, match=r"not a threshold|upgrade"):
        Threshold.load(tmp_path / "t.json")
