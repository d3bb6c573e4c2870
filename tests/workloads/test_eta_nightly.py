import json
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import pytest

from logisched import Client
from logisched.model.errors import DependencyFailed
from logisched.testing import wait_until
from logisched_workloads import eta
from tests.serving.helpers import queued, ready_jobs, under_load

pytestmark = pytest.mark.login_node(slurm_conf="ScronParameters=enable")

TRIGGER = Path(__file__).parents[2] / "deploy" / "nightly" / "eta.scrontab"


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def test_a_night_replaces_the_live_model_only_with_a_good_one():
    folder = Path.home() / "eta"
    folder.mkdir()
    (folder / ".venv").symlink_to(sys.prefix)
    eta.write_example(folder / "trips.csv", days=90, every=4)
    header, *rows = (folder / "trips.csv").read_text().splitlines(keepends=True)
    (folder / "few.csv").write_text("".join([header, *rows[:900]]))
    score = json.loads(run("logisched", "eta", "train", "few.csv", "--json", cwd=folder))
    assert score["error"] < score["schedule_error"]
    run("logisched", "eta", "serve", "--replicas=1", cwd=folder)

    trip = eta.read_trips(folder / "few.csv")[0].trip
    with Client() as client:
        live = client.service("eta", reply=eta.Arrival)
        with under_load(lambda: live(trip), callers=2, pause=0.02) as replies:
            run("scrontab", input=TRIGGER.read_text().replace("15 2 * * *", "* * * * *"))
            try:
                wait_until(lambda: queued("eta-roll-out", "all"), timeout=180, what="the trigger")
            finally:
                run("scrontab", "-r")
            again = run("logisched", "eta", "nightly", "trips.csv", "--wait", cwd=folder).split()
        assert len(queued("eta-train", "all")) == 2  # the first model's, and the night's
        assert queued("eta-roll-out", "all") == again[2:]
        [model] = (folder / "models").iterdir()
        new_answer = eta.Predictor.from_file(model)(trip)
        assert new_answer != replies[0]
        wait_until(lambda: live(trip) == new_answer, what="this caller to switch")

        # Most of the history is lost, and what is left teaches less than the live model knows.
        (folder / "thin.csv").write_text("".join([header, *rows[:600], *rows[-2000::2]]))
        before, tomorrow = ready_jobs(live), date.today() + timedelta(days=1)
        night = eta.nightly(client, folder / "thin.csv", folder / "models", day=tomorrow)
        with pytest.raises(eta.ModelRejected, match="The live model stays"):
            night.validate.result()
        with pytest.raises(DependencyFailed):
            night.roll_out.result()
        assert ready_jobs(live) == before
        live.stop()
