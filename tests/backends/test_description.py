"""sbatch's options as a job description. test_same_job.py holds the result against sbatch."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logisched.model.errors import InputError, Unsupported
from logisched.model.request import Request
from logisched.slurm import description


def described(**options):
    return description.describe(Request(options=options), "it", lambda _: True)[0]


@given(st.integers(0, 400), st.integers(0, 23), st.integers(0, 59), st.integers(1, 59))
def test_time_limits_round_up(days, hours, minutes, seconds):
    total = math.ceil(((days * 24 + hours) * 60 + minutes) + seconds / 60)
    assert described(time=f"{days}-{hours}:{minutes}:{seconds}")["time_limit"] == total
    assert described(time=f"{days * 24 + hours}:{minutes}:{seconds}")["time_limit"] == total
    assert described(time=f"{total - 1}:{seconds}")["time_limit"] == total


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("container-image", "x"),
        ("clusters", "west"),
        ("export", "NONE"),
        ("begin", "teatime"),
        ("cpus-per-task", "70000"),
        ("nodes", "1-8:2"),
        ("signal", "NOPE"),
        ("time", "1:2:3:4"),
        ("hold", "no"),
        ("partition", None),
    ],
)
def test_what_cannot_be_expressed_is_named(name, value):
    with pytest.raises(Unsupported, match=f"it cannot express --{name}"):
        described(**{name: value})


def test_kinds_of_memory_exclude_each_other():
    with pytest.raises(InputError, match="exclude each other"):
        described(**{"mem": "1G", "mem-per-cpu": "1G"})


@given(
    st.sampled_from([*description._FIELDS, *description._COMPOUND]),
    st.text("019-:,@%now+GB[]x", max_size=9),
)
def test_any_value_is_sent_or_refused_cleanly(name, value):
    try:
        assert described(**{name: value}) != described()
    except (Unsupported, InputError) as error:
        assert str(error)
