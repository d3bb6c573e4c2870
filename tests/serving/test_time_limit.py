import pytest

from logisched import Client, Eta
from logisched.testing import wait_until
from tests.serving.helpers import queued, ready_jobs, under_load


@pytest.mark.login_node
def test_a_replica_hands_over_before_its_time_limit():
    with Client() as client, client.serve(Eta(name="brief", time="1m"), abs) as brief:
        [first] = ready_jobs(brief)
        with under_load(lambda: (brief(-1), brief.status().ready), callers=1, pause=0.05) as seen:
            client.job(first).result(timeout=120)  # it ends by itself, and not as TIMEOUT
        assert set(seen) == {(1, 1)}
        assert first not in ready_jobs(brief)
        wait_until(lambda: len(queued("brief")) == 2, what="the successor and its standby")
