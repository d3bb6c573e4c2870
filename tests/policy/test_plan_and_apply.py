"""An administrator adopts the example policy on a cluster that had Slurm's defaults."""

import json
import shutil
import subprocess
from datetime import UTC, date, datetime, timedelta

import pytest

from logisched import policy
from logisched.model.errors import ConfigError, NeverSent, Refused
from logisched.slurm import admin
from logisched.slurm.shell import LocalShell
from logisched.testing import wait_until
from tests.policy.admin import EXAMPLE, RootShell, apply, plan, run, site_with

pytestmark = pytest.mark.login_node(
    policy=False,
    slurm_conf="AccountingStorageTRES=cpu\nAccountingStoreFlags=job_env\n"
    "PartitionName=theirs Nodes=cpu1",
)

TOML = EXAMPLE.read_text().replace("[policy]\n", '[policy]\nbook_ahead = "6d"\n')
SITE = site_with(TOML)


def cli(*arguments, root=False, answer=""):
    command = ["sudo"] * root + [shutil.which("logisched"), "policy", *map(str, arguments)]
    return subprocess.run(command, input=answer, capture_output=True, text=True)


def changed(found):
    return {f"{change.kind} {change.name}" for change in found.changes}


def reservations():
    return admin.read_reservations(LocalShell())


def running(*options):
    job = run(f"sbatch --parsable -o /dev/null -t 10 {' '.join(options)} --wrap 'sleep 600'")
    wait_until(lambda: state(job) == "RUNNING", what=f"job {job} to start")
    return job


def state(job):
    return run(f"squeue -h -j {job} -o %T")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    path = tmp_path_factory.mktemp("policy") / "logisched.toml"
    path.write_text(TOML)
    return path


@pytest.fixture(scope="module", autouse=True)
def adoption(config):
    run("sudo sacctmgr -i add qos theirs Priority=7")
    run("sudo sacctmgr -i add account research QOS=normal,theirs GrpTRES=node=6")
    run("sudo sacctmgr -i add qos standby Priority=1 Description='ours|theirs'")
    steps = {"name clash": cli("apply", config, "--yes", root=True)}
    run("sudo sacctmgr -i delete qos standby")
    steps["first plan"] = cli("plan", config)
    steps["declined"] = cli("apply", config, root=True, answer="n\n")
    steps["not an admin"] = cli("apply", config, "--yes")
    steps["qos before"] = set(admin.read_qos(LocalShell()))
    steps["first apply"] = cli("apply", config, root=True, answer="y\n")
    assert cli("render", config, "--out", config.parent).returncode == 0
    run(f"sudo cp {config.parent}/*.conf /etc/slurm")
    run("echo Include /etc/slurm/logisched.conf | sudo tee -a /etc/slurm/slurm.conf")
    run("sudo scontrol reconfigure")
    wait_until(lambda: "preempt/qos" in run("scontrol show config || true"))
    steps["second apply"] = cli("apply", config, "--yes", root=True)
    return steps


@pytest.fixture(autouse=True)
def in_line(adoption):
    apply(SITE)


def test_plan_first_shows_every_kind_of_difference(adoption):
    first = adoption["first plan"]
    assert first.returncode == 2
    kinds = {line.split()[1] for line in first.stdout.splitlines()[1:]}
    assert kinds == {"setting", "partition", "topology", "tier", "team", "member", "reservation"}


def test_plan_shows_how_to_keep_what_the_site_has_in_a_list(adoption):
    assert "job_env -> job_env,job_comment (write this below" in adoption["first plan"].stdout


def test_a_built_in_tier_does_not_take_over_a_qos_of_the_same_name(adoption):
    assert "QoS standby that logisched did not make" in adoption["name clash"].stderr
    assert adoption["qos before"] == {"normal", "theirs"}


def test_a_tier_that_the_file_states_takes_over_a_qos():
    run("sudo sacctmgr -i modify qos standby set Description=theirs Priority=1")
    with pytest.raises(ConfigError, match=r"priority 1 -> 900.*\[policy.tiers.standby\]"):
        plan(SITE)
    apply(site_with(f"{TOML}\n[policy.tiers.standby]"))
    assert not plan(SITE).changes


def test_nothing_changes_without_consent_and_the_right_to(adoption):
    assert adoption["declined"].returncode == adoption["not an admin"].returncode == 1
    assert "Could not add tier fill" in adoption["not an admin"].stderr
    assert adoption["qos before"] == {"normal", "theirs"}


def test_plan_is_empty_after_apply(adoption, config):
    assert adoption["first apply"].returncode == 0, adoption["first apply"].stderr
    assert "GPU ceiling of genai cannot be set until" in adoption["first apply"].stderr
    assert "Made 1 change" in adoption["second apply"].stderr
    after = cli("plan", config, "--json")
    assert (after.returncode, json.loads(after.stdout)["changes"]) == (0, [])


def test_what_the_file_does_not_manage_is_left_alone():
    run("sudo scontrol create ReservationName=theirs Users=other Nodes=gpu1 Start=now Duration=9")
    apply(site_with(TOML.replace("share = 40", "share = 41")))
    assert admin.read_qos(LocalShell())["theirs"].priority == 7
    assert "theirs" in reservations() and "theirs" in admin.read_partitions(LocalShell())
    research = run("sacctmgr -nP show assoc account=research user= format=Share,GrpTRES,QOS")
    assert research.splitlines()[0] == "41|node=6|analytics,fill,normal,theirs,training"
    run("sudo scontrol delete ReservationName=theirs")


def test_somebody_elses_account_keeps_the_terms_that_the_file_does_not_state():
    run("sudo sacctmgr -i add account physics FairShare=500 GrpTRES=cpu=7,gres/gpu=3")
    site = site_with(f"{TOML}\n[policy.teams.physics]\nmax_gpus = 2")
    apply(site)
    assert not plan(site).changes
    shown = run("sacctmgr -nP show assoc account=physics format=Share,GrpTRES")
    assert shown == "500|cpu=7,gres/gpu=2"


def test_each_of_a_members_own_lists_gains_the_tiers_and_keeps_the_rest():
    run("sudo sacctmgr -i add account optics QOS=normal")
    run("sudo sacctmgr -i add user other Account=optics QOS=normal")  # the same, but its own
    run("sudo sacctmgr -i add user other Account=optics Partition=theirs QOS=theirs")
    site = site_with(f'{TOML}\n[policy.teams.optics]\nmembers = "other"\ntiers = "fill"')
    apply(site)
    assert not plan(site).changes
    shown = run("sacctmgr -nP show assoc account=optics user=other format=Partition,QOS")
    assert sorted(shown.split()) == ["theirs|fill,theirs", "|fill,normal"]


@pytest.mark.parametrize(
    ("by_hand", "expected"),
    [
        ("sacctmgr -i modify qos analytics set GraceTime=300", "tier analytics"),
        ("sacctmgr -i modify qos training set Preempt=fill", "tier training"),
        ("sacctmgr -i modify account genai set GrpTRES=gres/gpu=99", "team genai"),
        ("sacctmgr -i modify account operations set GrpTRES=cpu=2", "team operations"),
        ("sacctmgr -i delete user other account=genai", "member genai"),
        ("sacctmgr -i modify user other where account=genai set QOS+=eta", "member genai"),
        ("scontrol delete ReservationName=logisched-cameras", "reservation logisched-cameras"),
        (
            "scontrol update Reservation=logisched-cameras Nodes=gpu2",
            "reservation logisched-cameras",
        ),
        (
            "scontrol update Reservation=logisched-cameras Flags=OVERLAP",
            "reservation logisched-cameras",
        ),
    ],
)
def test_a_change_by_hand_is_reported_and_undone(by_hand, expected):
    run(f"sudo {by_hand}")
    assert changed(plan(SITE)) == {expected}
    apply(SITE)
    assert not plan(SITE).changes


def test_a_partition_changed_by_hand_is_reported_but_not_touched():
    run("sudo scontrol update PartitionName=research MaxTime=5")
    apply(SITE)
    [change] = plan(SITE).changes
    assert str(change) == "change partition research: MaxTime 00:05:00 -> 3-00:00:00"
    run("sudo scontrol update PartitionName=research MaxTime=3-0")


def test_plan_warns_of_nodes_that_would_stop_the_controller(adoption):
    assert "has no nodes" not in adoption["first plan"].stderr  # most were in no partition
    mistyped = plan(site_with(TOML.replace("cpu[1-2]", "cpu[1-4]")))
    assert any("has no nodes cpu[3-4]" in warning for warning in mistyped.warnings)


def test_the_order_of_two_tiers_can_be_reversed():
    def with_tiers(upper, lower):
        tiers = f'{upper} = {{ priority = 9, preempts = ["{lower}"] }}\n{lower}.priority = 8'
        return site_with(f"{TOML}\n[policy.tiers]\n{tiers}")

    for site in (with_tiers("a", "b"), with_tiers("b", "a")):
        apply(site)
        assert not plan(site).changes


def test_apply_completes_after_an_interruption():
    site = site_with(TOML.replace("end-of-shift", "handover").replace("genai", "labs"))

    def interrupt(change):
        if change.action == "add" and change.kind == "reservation":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match=r"Made \d+ of \d+ changes"):
        policy.apply(plan(site), RootShell(), interrupt)
    apply(site)
    assert not plan(site).changes
    assert sum("handover" in name for name in reservations()) >= 11


def test_when_the_database_goes_down_apply_says_how_far_it_got_and_plan_makes_nothing_up(daemons):
    site = site_with(TOML.replace("share = 50", "share = 51").replace("share = 10", "share = 11"))
    with pytest.raises(NeverSent, match=r"(?s)Could not change team genai.*Made 1 of 2 changes"):
        policy.apply(plan(site), RootShell(), lambda change: daemons("stop", "slurmdbd"))
    with pytest.raises(NeverSent):
        plan(SITE)


def test_a_guarantee_still_holds_when_slurm_refuses_its_new_nodes():
    run("sudo scontrol create ReservationName=theirs Users=other Nodes=gpu7 Start=now Duration=9")
    with pytest.raises(Refused, match="overlap"):
        apply(site_with(TOML.replace("nodes = 1\n", "nodes = 2\n")))
    run("sudo scontrol delete ReservationName=theirs")
    assert reservations()["logisched-cameras"].nodes == {"gpu8"}


def test_two_guarantees_can_trade_nodes():
    for first, second in (("gpu1", "gpu2"), ("gpu2", "gpu1")):
        rules = f'"{first}"\n[policy.guarantees.spare]\nclasses = "vision"\nnodes = "{second}"\n'
        site = site_with(TOML.replace("nodes = 1\n", f"nodes = {rules}"))
        apply(site)
        assert not plan(site).changes


def test_plan_stays_quiet_for_days_then_warns_before_reservations_run_out():
    soon = plan(SITE, datetime.now(UTC) + timedelta(days=1))
    assert not any("end-of-shift" in str(each) for each in soon.changes + soon.warnings)
    late = plan(SITE, datetime.now(UTC) + timedelta(days=5))
    assert any("end-of-shift are running out" in warning for warning in late.warnings)
    assert {change.action for change in late.changes} == {"add"}


def test_reservations_follow_the_site_clock_across_a_change():
    march = date(date.today().year + 1, 3, 8)
    sunday = march + timedelta(days=6 - march.weekday())  # Chicago's clocks go forward
    now = datetime(sunday.year, 3, sunday.day - 3, 2, tzinfo=UTC)
    apply(SITE, now)
    assert not plan(SITE, now).changes
    for day, start in (
        (sunday - timedelta(days=2), "11:00"),
        (sunday + timedelta(days=1), "10:00"),
    ):
        shown = run(f"TZ=UTC scontrol show reservation logisched-morning-{day:%Y%m%d}-0500")
        assert f"StartTime={day}T{start}:00" in shown and "Duration=03:30:00" in shown


def test_one_date_that_clashes_does_not_stop_the_others():
    mornings = sorted(name for name in reservations() if "morning" in name)
    clash = reservations()[mornings[-1]]
    for name in mornings:
        run(f"sudo scontrol delete ReservationName={name}")
    start = f"Start=uts{clash.start.timestamp():.0f}"
    run(f"sudo scontrol create ReservationName=theirs Users=other Nodes=cpu2 {start} Duration=9")
    with pytest.raises(Refused, match=f"(?s)refused 1 of .*{clash.name}.*overlap"):
        apply(SITE)
    assert set(mornings[:-1]) <= set(reservations())
    run("sudo scontrol delete ReservationName=theirs")


def test_apply_works_on_a_full_cluster_and_ends_no_job():
    bare = site_with(TOML[: TOML.index("# The sorting cameras")])
    apply(bare)
    jobs = [
        running("-A genai -q training -p research -N2 --gpus-per-node=4 --exclusive -w gpu[1-2]"),
        running("-A operations -q training -p research -N2 --exclusive -w gpu[3-4]"),
        running("-A operations -q training -p research -N4 --exclusive"),
        running("-A operations -q analytics -p research-cpu -N3 --exclusive"),
    ]
    waiting = run("sbatch --parsable -A operations -q training -p research --wrap true")
    fewer_tiers = TOML.replace("share = 50", 'tiers = ["eta"]')
    tighter = site_with(fewer_tiers.replace("max_gpus = 8", "max_gpus = 1"))
    apply(tighter)
    assert not plan(tighter).changes
    assert reservations()["logisched-cameras"].nodes == {"gpu8"}
    assert [state(job) for job in (*jobs, waiting)] == ["RUNNING"] * 4 + ["PENDING"]


def test_a_reservation_in_use_is_changed_in_place_and_removed_only_after_its_jobs():
    job = running("-A vision -q vision -p production --gpus=1")
    assert run(f"squeue -h -j {job} -o %v") == "logisched-cameras"
    run("sudo scontrol update ReservationName=logisched-cameras Users=user Flags=FLEX")
    wider = site_with(TOML.replace("nodes = 1\n", "nodes = 2\nlend = false\n"))
    apply(wider)
    assert not plan(wider).changes

    without = site_with(
        TOML.replace('[policy.guarantees.cameras]\nclasses = ["vision"]\nnodes = 1', "")
    )
    apply(without)
    assert "apply again when they have ended" in plan(without).changes[0].detail
    newcomer = running("-A vision -q vision -p production --gpus=1")
    assert run(f"squeue -h -j {newcomer} -o %v") == "(null)"
    assert state(job) == "RUNNING"
    run(f"scancel {job}")
    wait_until(lambda: not state(job))
    apply(without)
    assert not plan(without).changes
