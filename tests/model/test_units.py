from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logisched import InputError
from logisched.model.units import format_duration, mebibytes, minutes, parse_duration, seconds


@pytest.mark.parametrize(
    ("text", "expected"),
    [("29s", 1), ("60s", 1), ("61 sec", 2), ("36h", 2160), ("1.5H", 90), ("1h 30m", 90),
     ("01:30:00", 90), ("2-12", 3600), ("1-00:30", 1470), ("2 days", 2880)],
)  # fmt: skip
def test_time_limits_are_exact_or_rounded_up(text, expected):
    assert minutes(text) == expected


@pytest.mark.parametrize("text", ["01:30", "5", 5])
def test_an_ambiguous_duration_is_refused(text):
    with pytest.raises(InputError, match="ambiguous"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("24GB", 24576), ("24GiB", 24576), ("1.5G", 1536), ("512 mb", 512), ("1k", 1), ("1.1G", 1127)],
)
def test_sizes_are_binary_and_never_round_down(text, expected):
    assert mebibytes(text) == expected


@given(st.text("0123456789:.- dhmsgGtiB", max_size=20))
def test_any_text_gives_a_value_or_an_input_error(text):
    with suppress(InputError):
        assert parse_duration(text) >= timedelta(0)
    with suppress(InputError):
        assert mebibytes(text) >= 0


@given(st.integers(0, 10**8))
def test_a_formatted_duration_reads_back_closely(secs):
    assert seconds(format_duration(secs)) == pytest.approx(secs, rel=0.05)
