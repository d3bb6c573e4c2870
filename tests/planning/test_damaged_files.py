"""However a file is damaged, it is either used or refused with one of our errors."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logisched.model.errors import LogischedError
from logisched.model.site import Site
from logisched.planning.allocation import allocate, baselines, load_scenario
from logisched.planning.forecast import Curve
from logisched.planning.load import LoadJob
from logisched.planning.simulation import Scenario, simulate
from logisched.planning.traces import read_trace
from logisched.slurm.topology import read_topology
from tests.planning.allocation.scenarios import document
from tests.planning.test_load import SWF
from tests.slurm.test_topology import SPELLINGS

PIECES = [
    *"\n\r\t\0 ,;:=#-.019[]{}\"'&*\\²é",
    "",
    "1e308",
    "1e-320",
    "nan",
    "9" * 30,
    "9999",
    "0001",
]


def use_topology(path):
    simulate(Scenario(topology=read_topology(path)), [LoadJob(0, "training", 60, 8)], "adaptive")


def use_trace(path):
    simulate(Scenario(down_share=0).with_racks(1), read_trace(path, Site()).load, "blind").summary()


def use_scenario(path):
    baselines(allocate(load_scenario(path), budget=0).scenario)


FILES = {
    "conf": (SPELLINGS["conf"], use_topology),
    "yaml": (SPELLINGS["yaml"], use_topology),
    "swf": (SWF, use_trace),
    "csv": ("submit_time,duration,num_gpu\n0,60,8\n10,1.5,1\n", use_trace),
    "scenario": (json.dumps(document()), use_scenario),
    "forecast": ("time,rate\n2025-01-06 10:00,5\n2025-01-06 11:00,7.5\n", Curve.read),
}


@pytest.mark.parametrize("kind", FILES)
@settings(max_examples=60)
@given(st.data())
def test_only_our_errors_come_out(tmp_path_factory, kind, data):
    text, use = FILES[kind]
    edits = st.tuples(st.integers(0, len(text)), st.integers(0, 4), st.sampled_from(PIECES))
    for at, cut, piece in data.draw(st.lists(edits, min_size=1, max_size=3)):
        text = text[:at] + piece + text[at + cut :]
    (path := tmp_path_factory.getbasetemp() / kind).write_bytes(text.encode())
    with suppress(LogischedError):
        use(path)
