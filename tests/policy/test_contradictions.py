import tomllib
from contextlib import suppress
from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from logisched import policy
from logisched.model.base import explain
from logisched.model.errors import ConfigError
from logisched.model.site import Site

NODES = """
policy.time_zone = "Europe/Berlin"
policy.racks = { a = "gpu[1-4]", b = "gpu[5-8]" }
policy.cpu_nodes = "cpu[1-3]"
"""
OWN_ACCOUNT = """
classes.dispatch.account = "dispatch"
policy.teams.dispatch = {}
"""
LATER = date.today() + timedelta(days=200)


def render(toml):
    return policy.render(Site(**tomllib.loads(NODES + toml)))


@pytest.mark.parametrize(
    ("toml", "reason"),
    [
        (
            'policy.tiers.analytics.grace = "60s"',
            "within 90s, but preempting analytics can take 95s",
        ),
        ('policy.kill_wait = "2m"', "can take 120s .* kill_wait of 120s"),
        ('classes.vision.service_level = "45s"', "preempting training can take 55s"),
        (
            'policy.tiers.fill.preempts = ["eta"]',
            "fill preempts eta, so it needs a higher priority",
        ),
        ('policy.tiers.eta.preempts = ["bach"]', "tier eta names bach, which is not a tier"),
        ('classes.eta.qos = "gold"', r"add \[policy.tiers.gold\]"),
        ('classes.eta.partition = "edge"', "partition edge, which the policy does not define"),
        ('policy.partitions.p = { pool = "gpu", nodes = "gpu1,cpu1" }', "mixes nodes in racks"),
        (
            'policy.partitions.production = { pool = "gpu", tiers = ["eta"] }',
            "class vision runs in partition production, which does not admit its tier",
        ),
        (
            'policy.partitions.research = { pool = "gpu", max_time = "2h" }',
            "class training asks for more time than the max_time",
        ),
        (
            'classes.vision.account = "ops"\npolicy.teams.ops.max_gpus = 0',
            "one job of class vision is more than the ceiling of team ops",
        ),
        (
            'classes.eta.account = "ops"\npolicy.teams.ops.tiers = ["fill"]',
            "team ops, which may not use tier eta",
        ),
        ('policy.guarantees.g = { classes = ["vision"], nodes = 1 }', 'set account = "vision"'),
        ('policy.guarantees.g = { classes = ["vison"], nodes = 1 }', "vison, which is not a class"),
        (
            OWN_ACCOUNT + 'classes.fill.account = "dispatch"\n'
            'policy.windows.w = { classes = ["dispatch"], nodes = 1 }',
            "fill has the same account and would take its nodes",
        ),
        (
            OWN_ACCOUNT + 'policy.windows.w = { classes = ["dispatch"], nodes = 4 }',
            "w needs 4 nodes, but dispatch can use 3",
        ),
        (
            OWN_ACCOUNT + 'policy.windows.w = { classes = ["dispatch"], nodes = "gpu1" }',
            "reserves gpu1, where dispatch cannot run",
        ),
        (
            OWN_ACCOUNT + 'policy.windows.daily = { classes = ["dispatch"], nodes = 2 }\n'
            f'policy.windows.peak = {{ classes = ["dispatch"], nodes = 2, first_day = {LATER} }}',
            f"peak-{LATER:%Y%m%d}-0000 needs 2 .* only 1 are left beside daily",
        ),
    ],
)
def test_a_contradiction_is_refused_with_its_reason(toml, reason):
    with pytest.raises(ConfigError, match=reason):
        render(toml)


def test_a_long_grace_is_allowed_on_nodes_that_the_preemptor_never_needs():
    toml = 'policy.tiers.dispatch.preempts = ["training"]\npolicy.tiers.training.grace = "10m"'
    assert "KillWait=5\n" in render(toml)["logisched.conf"]


def test_all_contradictions_are_listed_at_once():
    with pytest.raises(ConfigError, match=r"(?s)list n2 more than once.*called root"):
        policy.render(Site(policy={"racks": {"a": "n[1-2]", "b": "n2"}, "teams": {"root": {}}}))


def test_a_policy_needs_nodes():
    with pytest.raises(ConfigError, match="set racks or cpu_nodes"):
        policy.render(Site())


@pytest.mark.parametrize(
    "fields",
    [
        {"cpu_nodes": "cpu1\nSlurmUser=root"},
        {"cpu_nodes": "cpu1\n"},
        {"racks": {"a Nodes=b": "gpu1"}},
        {"teams": {"a,b": {}}},
        {"teams": {"ops": {"members": ["ann AdminLevel=admin"]}}},
        {"teams": {"ops": {"max_gpus": -1}}},
        {"teams": {"ops": {"max_gpus": False}}},
        {"tiers": {"eta": {"priority": 10**6}}},
        {"teams": {"ops": {"share": 0}}},
        {"teams": {"Ops": {}, "ops": {}}},
        {"tiers": {"Fill": {"priority": 1}, "fill": {"priority": 2}}},
        {"tiers": {"fill": {"grace": 30}}},
        {"tiers": {"fill": {"grace": "100d"}}},
        {"time_zone": "Mars/Olympus"},
        {"time_zone": "America"},
        {"windows": {"w": {"classes": ["dispatch"], "nodes": 1}}},
        {"kill_wait": "2s"},
        {"book_ahead": "10000d"},
    ],
)
def test_values_that_slurm_would_misread_are_refused(fields):
    with pytest.raises(ValidationError):
        Site(policy=fields)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        *((nodes, "give a count above 0, or a node list") for nodes in ("", 0, -1, 1.5, True, [])),
        ("cpu1;cpu2", "'cpu1;cpu2' is not a node list"),
        ("all", "Slurm reads ALL as every node"),
    ],
)
def test_nodes_that_are_neither_a_count_nor_a_list_get_one_plain_message(nodes, message):
    with pytest.raises(ValidationError) as caught:
        Site(policy={"guarantees": {"g": {"classes": ["eta"], "nodes": nodes}}})
    assert caught.value.error_count() == 1
    assert explain(caught.value).startswith(f"policy.guarantees.g.nodes: {message}")


def test_lists_may_be_typed_with_commas_and_spaces():
    typed = Site(policy={"cpu_nodes": "a1, b[1, 3]", "teams": {"t": {"members": "ann, bo"}}})
    assert (typed.policy.cpu_nodes, typed.policy.teams["t"].members) == ("a1,b[1,3]", ("ann", "bo"))


def test_a_policy_past_its_limits_is_refused():
    with pytest.raises(ConfigError, match="at most 1,000,000 nodes"):
        policy.render(Site(policy={"cpu_nodes": "c[1-400000]"}))
    hourly = {"classes": "eta", "nodes": 1, "hours": [f"{h}:00-{h}:30" for h in range(24)]}
    with pytest.raises(ValidationError, match="at most 200 ranges of hours"):
        Site(policy={"time_zone": "UTC", "windows": {f"w{n}": hourly for n in range(9)}})


node_lists = st.from_regex(r"c(\[[0-9,-]{0,4}\]?|[0-3, ]){0,3}", fullmatch=True)
windows = st.fixed_dictionaries(
    {"classes": st.just("dispatch"), "nodes": node_lists | st.integers(-1, 4)},
    optional={
        "hours": st.from_regex(r"[0-2]?[0-4]:[036]0-[0-2]?[0-5]:[036]0", fullmatch=True),
        "days": st.sampled_from(["sun", "month end", "weekdays,", "mon-fri"]),
        "first_day": st.dates(),
        "last_day": st.dates(),
    },
)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(node_lists, st.lists(windows, max_size=3), st.timezone_keys())
def test_any_nodes_and_windows_are_rendered_or_refused(nodes, rules, zone):
    named = {f"w{place}": rule for place, rule in enumerate(rules)}
    fields = {"cpu_nodes": nodes, "time_zone": zone, "windows": named, "teams": {"d": {}}}
    with suppress(ValidationError, ConfigError):
        files = policy.render(Site(classes={"dispatch": {"account": "d"}}, policy=fields))
        assert files["logisched.conf"].count("Nodes=c") == 2
