"""The REST backend's settings, tokens and replies, and what stands between it and slurmrestd."""

import http.server
import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from logisched.model.connection import RestSettings
from logisched.model.errors import ConfigError, MayHaveArrived, NeverSent, Refused
from logisched.slurm.ids import JobId
from logisched.slurm.rest import replies
from logisched.slurm.rest.api import Api, reply_error
from logisched.slurm.rest.tokens import Tokens

RELEASES = ["24.05", "25.05", "25.11"]


@pytest.fixture(params=RELEASES)
def sample(request, shared_data):
    return lambda name: json.loads(
        (shared_data / "rest" / request.param / f"{name}.json").read_text()
    )


def test_a_running_job_whose_gpus_are_not_in_its_tres(sample):
    [job] = replies.parse_jobs(sample("slurm-job-gpus-multi-types"))
    assert (job.state, job.node_list, job.gpus, job.gpu_type) == ("RUNNING", "gpu1", 1, "h100")
    assert (job.nodes, job.cpus, job.memory_mib, job.end, job.exit_code) == (1, 1, 512, None, None)
    assert job.submit <= job.eligible <= job.start


def test_a_pending_jobs_guessed_start_is_not_a_start(sample):
    [job] = replies.parse_jobs(sample("slurm-job-gpus-pending"))
    assert (job.state, job.reason, job.gpus) == ("PENDING", "BeginTime", 4)
    assert (job.start, job.end, job.eligible - job.submit, job.time_limit) == (None, None, 3600, 60)
    [job] = replies.parse_accounting(sample("slurmdb-job-pending"))
    assert (job.state, job.start, job.end, job.node_list) == ("PENDING", None, None, "")
    assert job.memory_mib == 512 * job.cpus


def test_a_timeout_is_the_same_job_in_both_places(sample):
    [live] = replies.parse_jobs(sample("slurm-job-timeout"))
    [kept] = replies.parse_accounting(sample("slurmdb-job-timeout"))
    assert (live.state, live.exit_code) == ("TIMEOUT", 143)
    assert live._replace(reason="None", exit_code=0) == kept
    assert kept.end - kept.start >= kept.time_limit == 60


def test_a_completed_job(sample):
    [job] = replies.parse_accounting(sample("slurmdb-job-gpus-completed"))
    assert (job.state, job.exit_code, job.partition) == ("COMPLETED", 0, "gpu")
    assert job.end - job.start in (30, 31)


def test_a_forgotten_job_is_absent_and_no_error(sample, request):
    reply = sample("slurm-job-unfound")
    assert (replies.parse_jobs(reply), reply_error(reply)) == ([], None)
    assert "{}.{:02}".format(*replies.parse_release(reply)) in request.node.name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("24.05/slurm-node-draining", (False, 64, 1, {}, {})),
        ("25.11/slurm-node-draining", (False, 64, 13, {}, {})),
        ("25.05/slurm-node-with-gpus-model-mixed", (True, 32, 1, {"h100": 4}, {"h100": 1})),
        ("25.11/slurm-node-with-gpus-model-mixed", (True, 32, 1, {"h100": 4}, {"h100": 1})),
    ],
)
def test_nodes(shared_data, name, expected):
    [node] = replies.parse_nodes(json.loads((shared_data / "rest" / f"{name}.json").read_text()))
    assert (node.usable, node.cpus, node.cpus_allocated, node.gpus, node.gpus_allocated) == expected


def test_a_reply_that_lacks_a_field_says_which(sample):
    reply = sample("slurm-job-timeout")
    del reply["jobs"][0]["job_state"]
    with pytest.raises(Refused, match="job_state"):
        replies.parse_jobs(reply)


@given(st.recursive(st.none() | st.integers() | st.text(max_size=3), st.lists, max_leaves=3))
def test_any_list_of_errors_can_be_read(value):
    assert reply_error({"errors": value}) is None
    assert isinstance(reply_error({"errors": [{"error": value, "error_number": [value]}]}), Refused)


@given(tasks=st.sets(st.integers(0, 300), min_size=1))
def test_accountings_mask_of_waiting_tasks(shared_data, tasks):
    reply = json.loads((shared_data / "rest/25.11/slurmdb-job-pending.json").read_text())
    reply["jobs"][0]["array"] |= {"job_id": 7, "task": hex(sum(2**task for task in tasks))}
    [job] = replies.parse_accounting(reply)
    assert {task for run in JobId.parse(job.id).tasks for task in run} == tasks
    assert job.count == len(tasks)


@pytest.mark.parametrize(
    ("words", "final"),
    [(["COMPLETED"], True), (["FAILED", "COMPLETING"], False), (["INVENTED"], False)],
)
def test_a_state_is_final_only_once_slurm_has_finished(words, final):
    [job] = replies.parse_states({"jobs": [{"job_id": "1", "state": words}]})
    assert job.state.final == final


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("http://slurm.example:6820", "unencrypted"),
        ("http://127.0.0.1.example", "unencrypted"),
        ("https://me:secret@slurm.example", "password"),
        ("slurm.example:6820", "write it like"),
        ("unix://run/socket", "write it like"),
        ("https://slurm.example:port", "Port"),
    ],
)
def test_unsafe_or_malformed_urls(url, complaint):
    with pytest.raises(ValidationError, match=complaint) as error:
        RestSettings(url=url)
    assert "secret" not in str(error.value)


def test_cleartext_is_for_loopback_or_by_consent():
    assert RestSettings(url="http://[::1]:6820/").url == "http://[::1]:6820"
    assert RestSettings(url="http://slurm.example", allow_cleartext=True).allow_cleartext


def tokens_from(tmp_path, content):
    (tmp_path / "token").write_bytes(content)
    return Tokens(RestSettings(url="http://127.0.0.1:1", token_file=str(tmp_path / "token")))


@pytest.mark.parametrize(
    "content",
    [
        b"a.b-c",
        b"SLURM_JWT=a.b-c\n",
        b"\xef\xbb\xbf\r\na.b-c\r\n",
        b"# x\nexport SLURM_JWT='a.b-c'",
    ],
)
def test_token_files_as_people_save_them(tmp_path, content):
    assert tokens_from(tmp_path, content).current().text == "a.b-c"


@pytest.mark.parametrize(
    "content",
    [b"", b"SLURM_JWT=", b"secret\r\nX-Other: 1", "secret".encode("utf-16"), b"s" * 1_100_000],
    ids=range(5),
)
def test_what_is_no_token_is_neither_sent_nor_shown(tmp_path, content):
    with pytest.raises(ConfigError) as error:
        tokens_from(tmp_path, content).current()
    assert "secret" not in str(error.value)


class Proxy(http.server.BaseHTTPRequestHandler):
    """Answers with the status that the URL's first part names."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(int(self.path.split("/")[1]))
        self.send_header("Location", "/200/")
        self.end_headers()
        self.wfile.write(b"<html>proxy</html>")


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (200, MayHaveArrived),
        (307, Refused),
        (401, Refused),
        (413, Refused),
        (429, NeverSent),
        (504, MayHaveArrived),
    ],
)
def test_what_a_proxys_own_answer_means(status, error, monkeypatch):
    monkeypatch.setenv("SLURM_JWT", "token")
    with http.server.HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{proxy.server_port}/{status}"
        with pytest.raises(error):
            Api(RestSettings(url=url, version="v0.0.42")).call(
                "POST", "slurm/job/submit", {"job": 1}
            )
        proxy.shutdown()
