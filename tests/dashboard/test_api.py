"""The REST API of a real `ringway dashboard`, and the real sweeps that it starts."""

import csv
import io
import re
import signal
import time
from pathlib import Path

import httpx
import psutil
import pytest
from support import results
from support.results import HOSTILE, run, store

from ringway._bench.dashboard.orders import Order
from ringway._bench.dashboard.readings import MOST_POINTS, Readings
from ringway._bench.events import Pulse
from ringway._cli.dashboard import dashboard
from ringway._core.errors import UsageError

DOCS = Path(__file__).parents[2] / "docs" / "dashboard.md"
ENDLESS = {"benchmark": "digits", "backend": "ringway", "target": 1, "epochs": 100_000}


def until(fetch, condition):
    deadline = time.monotonic() + 240
    while not condition(value := fetch()):
        assert time.monotonic() < deadline, value
        time.sleep(0.2)
    return value


def routes(served):
    paths = served.api.get("/api/openapi.json").json()["paths"]
    return [(method.upper(), path) for path, methods in paths.items() for method in methods]


def test_it_listens_on_loopback_and_needs_no_torch(served):
    assert served.api.get("/").status_code == 200
    process = psutil.Process(served.process.pid)
    assert {each.laddr.ip for each in process.net_connections("inet")} == {"127.0.0.1"}
    assert not any("torch" in each.path for each in process.memory_maps())


def test_every_route_is_in_the_manual(served):
    listed = set(re.findall(r"^\| `([A-Z]+) (/api/\S+)`", DOCS.read_text(), re.M))
    found = {(method, re.sub(r"\{\w+\}", "ID", path)) for method, path in routes(served)}
    assert found == listed - {("GET", "/api/openapi.json")}


def test_nothing_is_served_without_the_token(served):
    (path,) = store(served.results, record := run(name="private"))
    others = [("GET", page) for page in ("/", "/records", "/sweeps", "/api/openapi.json")]
    with httpx.Client(base_url=served.base, trust_env=False) as stranger:
        for method, route in [*routes(served), *others]:
            route = re.sub(r"\{\w+\}", record.id, route)
            for wrong in (
                {},
                {"params": {"token": "é"}},
                {"headers": {"Authorization": "Bearer x"}},
            ):
                answer = stranger.request(method, route, **wrong)
                assert answer.status_code == 401 and "private" not in answer.text
        assert stranger.get(served.address).status_code == 200
        assert stranger.get("/api/records").json()["total"] == 1
        assert stranger.delete(f"/api/records/{record.id}").status_code == 403
    assert path.exists()


def test_a_token_of_the_users_is_asked_for_and_never_shown(serve):
    served = serve(token="sésame ouvre")
    assert "?" not in served.address
    assert served.api.get("/api/records").status_code == 200
    entered = httpx.get(served.address, params={"token": "sésame ouvre"}, trust_env=False)
    assert entered.status_code == 200 and "ouvre" not in entered.text + str(entered.headers)
    served.process.send_signal(signal.SIGINT)
    done = served.launcher.finish(served.process)
    assert "ouvre" not in done.stdout + done.stderr and "Traceback" not in done.stderr


def test_a_port_in_use_is_explained(served, tmp_path):
    with pytest.raises(UsageError, match=r"Address already in use\. .* --port 0 any free port"):
        dashboard(results=tmp_path, port=httpx.URL(served.base).port)


def test_records_are_listed_filtered_and_paged(served):
    records = [run(1.0, name=HOSTILE), run(2.0, status="missed"), run(3.0, 16), run(task="mnist")]
    store(served.results, *records)
    (served.results / "cut.json").write_text("{")

    def listed(**query):
        answer = served.api.get("/api/records", params=query).json()
        return answer["total"], [each["seconds"] for each in answer["records"]]

    assert listed() == (4, [10, 3, 2, 1])
    assert listed(task="digits", offset=1, limit=1) == (3, [2])
    assert listed(status="missed") == (1, [2])
    answer = served.api.get("/api/records").json()
    assert answer["records"][3]["name"] == HOSTILE
    assert answer["records"][1]["flags"] == ["oversubscribed"]
    assert list(answer["problems"]) == [str(served.results / "cut.json")]


def test_unlike_runs_are_compared_apart(served):
    records = [run(40.0, 1), run(25.0, 2), run(1.0, 4, recipe={"light": True}), run(2.0, 8)]
    store(served.results, *records)
    query = {"id": [each.id for each in records[:3]], "price": "3.6"}
    light, full = served.api.get("/api/compare", params=query).json()
    assert [each["speedup"] for each in light["settings"]] == [None]
    figures = ("place", "seconds", "speedup", "efficiency", "cost")
    assert [[each[name] for name in figures] for each in full["settings"]] == [
        pytest.approx([1, 25, 1.6, 0.8, 0.05]),
        pytest.approx([2, 40, 1, 1, 0.04]),
    ]


def test_downloads(served):
    (path,) = store(served.results, record := run(name=HOSTILE, task=HOSTILE))
    assert served.api.get(f"/api/records/{record.id}").content == path.read_bytes()
    assert served.api.get(f"/api/records/{record.id}/mlperf").text.startswith(":::MLLOG ")
    (row,) = csv.DictReader(io.StringIO(served.api.get("/api/records.csv").text))
    assert row["name"] == f"'{HOSTILE}"
    assert "Time to target" in served.api.get("/api/report.html").text


def test_every_kind_of_record_has_a_page(served):
    records = results.of_every_kind()
    store(served.results, *records)
    for page in ("/", "/records", "/sweeps", *(f"/records/{each.id}" for each in records)):
        answer = served.api.get(page)
        assert answer.status_code == 200 and "<img" not in answer.text


def test_deleting_removes_each_copy_and_nothing_else(served):
    kept = store(served.results, doomed := run(), run())[1:]
    store(served.results / "copied", doomed)
    assert served.api.delete(f"/api/records/{doomed.id[:8]}").status_code == 404
    assert served.api.delete("/api/records").status_code == 400
    assert served.api.delete(f"/api/records?id={doomed.id},0").status_code == 404
    assert served.api.delete(f"/api/records/{doomed.id}").status_code == 204
    assert list(served.results.rglob("*.json")) == kept
    assert served.api.delete(f"/api/records/{doomed.id}").status_code == 404


@pytest.mark.parametrize(
    ("path", "status", "detail"),
    [
        ("/api/records?limit=-1", 400, "limit: Input should be greater than or equal to 0"),
        ("/api/records?since=soon", 400, "--since must be a date"),
        ("/api/compare?price=free", 400, "--price must be"),
        ("/api/compare?id=abc", 404, "no record has the id 'abc'"),
        ("/api/sweeps/abc/log", 404, "this dashboard has no sweep with the id 'abc'"),
    ],
)
def test_a_bad_query_is_explained(served, path, status, detail):
    answer = served.api.get(path)
    assert (answer.status_code, answer.json()["detail"][: len(detail)]) == (status, detail)


@pytest.mark.parametrize(
    ("order", "detail"),
    [
        ({"benchmark": "task.py"}, "the benchmark must be one of digits, "),
        ({"benchmark": "sweep.toml"}, "the benchmark must be one of digits, "),
        ({"benchmark": "failures"}, "the benchmark must be one of digits, "),
        ({"hosts": "a,b"}, "hosts: Extra inputs are not permitted"),
        ({"data_dir": "/"}, "data_dir: Extra inputs are not permitted"),
        ({"workers": [1, 65]}, "--workers must list numbers from 1 to 64"),
        ({"workers": 1.5}, "workers: Input should be a valid string"),
        ({"backend": "--help"}, "--backend must be one of"),
        ({"bandwidth": "100"}, "the bandwidth '100' has no unit"),
        ({"compression": "zip"}, "compression must be one of"),
        ({"device": "gpubox/cuda:0"}, "--device must be of this host"),
        ({"sizes": "8"}, "--sizes is for allreduce"),
        ({"repeats": 0}, "--repeats must be from 1"),
        ({"name": "a\0b"}, "name: Value error, it must have no control characters"),
        ({"name": "x" * 100_000}, "a request may have 65,536 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_order_starts_nothing(served, order, detail):
    before = served.api.get("/api/sweeps").json()
    answer = served.api.post("/api/sweeps", json={"benchmark": "digits"} | order)
    assert answer.is_client_error and answer.json()["detail"].startswith(detail)
    assert served.api.get("/api/sweeps").json() == before


def test_a_body_in_chunks_cannot_pass_the_limit(served):
    answer = served.api.post("/api/sweeps", content=iter([b" " * 70_000, b"{}"]))
    assert (answer.status_code, "Content-Length" in answer.text) == (411, True)


def test_an_order_becomes_flags():
    order = Order(benchmark="Fashion_MNIST", workers=[1, 2], light=True, seed=0, name="--json")
    assert order.arguments(Path("data")) == [
        *("fashion-mnist", "--name=--json", "--workers=1,2", "--light", "--seed=0"),
        "--data-dir=data",
    ]


def test_a_long_job_keeps_a_bounded_and_true_account():
    readings = Readings()
    for second in range(1000):
        readings.add(
            Pulse(
                rank=1, seconds=second, cpu_seconds=9 + second / 2, memory=7, bytes_sent=3 * second
            )
        )
    first, *others = readings.metrics().workers[1]
    assert (first.seconds, first.cpu, len(others), others[-1].seconds) == (
        0,
        None,
        MOST_POINTS - 1,
        999,
    )
    assert {(each.cpu, each.send_rate) for each in others} == {(0.5, 3)}


def started(served, order):
    answer = served.api.post("/api/sweeps", json=order)
    assert answer.status_code == 201, answer.text
    return f"/api/sweeps/{answer.json()['id']}"


def ended(served, sweep):
    return until(lambda: served.api.get(sweep).json(), lambda state: state["status"] != "running")


def training(served, sweep):
    """The metrics, once two workers have each given a rate."""

    def fetch():
        assert served.api.get(sweep).json()["status"] == "running"
        return served.api.get(f"{sweep}/metrics").json()

    return until(fetch, lambda got: [len(each) > 1 for each in got["workers"].values()] == [1, 1])


def test_what_the_command_refuses_is_passed_on(served):
    state = ended(served, started(served, {"benchmark": "sendrecv", "workers": 1}))
    assert (state["status"], state["exit_status"]) == ("failed", 2)
    assert state["error"] == "sendrecv needs at least 2 workers, not 1"


@pytest.mark.slow
def test_a_sweep_runs_to_its_end(served):
    order = {"benchmark": "allreduce", "sizes": [8, "1KiB"], "backend": "ringway", "name": "-n 3"}
    state = ended(served, sweep := started(served, order))
    assert (state["status"], state["job"], state["jobs"]) == ("finished", 1, 1)
    listed = served.api.get("/api/records").json()["records"]
    assert {(each["id"], each["name"]) for each in listed} == {
        (i, "-n 3") for i in state["records"]
    }
    assert len(listed) == 2
    log = served.api.get(f"{sweep}/log").json()
    assert "busbw" in log["text"]
    assert served.api.get(f"{sweep}/log", params={"offset": log["next"]}).json()["text"] == ""
    assert served.api.post(f"{sweep}/stop").json()["status"] == "finished"
    assert "Collective bandwidth" in served.api.get(sweep.removeprefix("/api")).text


def test_a_job_ends_with_a_dashboard_that_is_killed(serve):
    served = serve()
    started(served, {"benchmark": "allreduce", "backend": "ringway", "budget": 3600})
    until(served.launcher.survivors, lambda running: len(running) > 4)  # Then it has its ranks.
    served.process.kill()
    until(served.launcher.survivors, lambda left: not left)


@pytest.mark.slow
@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_task_is_watched_and_ends_with_the_dashboard(serve, end):
    served = serve()
    metrics = training(served, started(served, ENDLESS))
    for samples in metrics["workers"].values():
        assert 0 < samples[-1]["cpu"] <= psutil.cpu_count()
        assert samples[-1]["memory"] > 2**26 and samples[-1]["send_rate"] > 0
    assert metrics["progress"][0]["loss"] > 0
    assert served.api.post("/api/sweeps", json=ENDLESS).status_code == 409

    served.process.send_signal(end)
    served.process.wait()
    until(served.launcher.survivors, lambda left: not left)
    (path,) = served.results.glob("*.json")
    assert '"interrupted": true' in path.read_text()
