import pydantic
import pytest

import logisched
from logisched import Analytics, ConfigError, Dispatch, Fill, Training
from logisched.config import load_site
from logisched.model.states import State
from logisched.model.units import minutes


@pytest.fixture
def site(tmp_path):
    def load(text):
        (tmp_path / "logisched.toml").write_text(text)
        return load_site(tmp_path / "logisched.toml")

    return load


def test_every_public_name_exists():
    assert all(getattr(logisched, name) for name in logisched.__all__)


def test_a_class_is_immutable():
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        Dispatch().cpus = 2


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cpu": 2}, r"Training: cpu: no such setting \(did you mean cpus\?\)"),
        ({"after": None}, "give jobs"),
        ({"begin": "0001-01-01"}, "out of range"),
        ({"begin": "1h", "planned": {}}, "begin or planned"),
        ({"time": "0"}, "longer than zero"),
        ({"time": "01:30"}, "ambiguous"),
        ({"memory": "24"}, "with a unit"),
        ({"memory": "1G", "memory_per_gpu": "1G"}, "not both"),
        ({"gpus": 2, "nodes": 4}, "cannot be spread"),
        ({"env": {"A B": "x"}}, "pattern"),
        ({"nice": -1}, "greater than or equal"),
    ],
)
def test_bad_fields_are_refused(fields, message):
    with pytest.raises(logisched.InputError, match=message):
        Training(**fields)


def test_an_argument_beats_the_config_which_beats_the_default(site):
    config = site('[classes.dispatch]\ncpus = 4\ntime = "2m"\nenv = {A = "1"}')
    spec = config.resolve(Dispatch(cpus=8, env={"B": "2"}))
    assert (spec.cpus, minutes(spec.time), spec.qos) == (8, 2, "dispatch")
    assert spec.env == {"A": "1", "B": "2"}


def test_a_subclass_inherits_its_bases_config_but_for_what_it_sets(site):
    class NightlyReport(Analytics):
        time: str = "3h"

    config = site(
        '[classes.analytics]\npartition = "batch"\ntime = "1h"\n[classes.nightly_report]\nnice = 5'
    )
    spec = config.resolve(NightlyReport())
    assert (spec.partition, minutes(spec.time), spec.nice) == ("batch", 180, 5)


def test_a_class_can_be_defined_in_the_config_alone(site):
    config = site('[classes.GenAI]\nbase = "Training"\naccount = "lab"')
    spec = config.job_class("genai", gpus=8)
    assert (spec.label, spec.qos, spec.account, spec.requeue) == ("genai", "training", "lab", True)


def test_naming_a_partition_drops_the_default_gpu_partition(site):
    assert site('[classes.fill]\npartition = "all"').resolve(Fill()).gpu_partition is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[classes.dispatch]\ncpu = 2", r"\[classes.dispatch\] cpu: no such setting"),
        ('[classes.a]\nbase = "b"\n[classes.b]\nbase = "a"', "cannot have the base"),
        ('[cluster]\nbackend = "pbs"', "cluster.backend"),
        ("version = 2", "version"),
        ("[classes", "line 1|end of document"),
        ("a = " + "[" * 5000, "nested"),
        ("#" * 2**21, "limit of 1 MiB"),
    ],
    ids=range(7),
)
def test_a_bad_config_names_its_fault(site, text, message):
    with pytest.raises(ConfigError, match=message):
        site(text)


def test_a_config_saved_on_windows_reads_the_same(site):
    assert site("\ufeff[classes.eta]\r\ncpus = 2\r\n").job_class("eta").cpus == 2


def test_states_keep_slurms_word():
    assert State("CANCELLED by 123") is State.CANCELLED
    assert not State("SUSPENDED").final
    assert State("HIBERNATING") == "HIBERNATING"
    assert not State("HIBERNATING").final
