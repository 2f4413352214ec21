"""A job under Kubernetes, through kubectl.

A pod's log lasts as long as the pod, and carries the verdict and the records. So nothing here
deletes a pod that has started, until the user deletes the job.
"""

import contextlib
import heapq
import json
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from queue import Empty, Queue

from ringway._core.errors import UsageError
from ringway._launch.console import say
from ringway._launch.schedulers import tools
from ringway._launch.schedulers.manifests import CONTAINER, INSTANCE, Manifest, to_yaml
from ringway._launch.schedulers.pods import Pod
from ringway._launch.schedulers.request import Request
from ringway._launch.schedulers.tickets import State, Ticket

_CANCELLED = "ringway/cancelled"
_DEADLINE_NOW = '--patch={"spec": {"activeDeadlineSeconds": 1}}'
_SECONDS_BETWEEN_LOOKS = 3.0


def submit(request: Request, manifests: Sequence[Manifest], context: str | None) -> Ticket:
    """The Job owns the other objects, so they go whenever it does."""
    context = context or _current_context()
    ticket = Ticket(name=request.name, scheduler="kubernetes", nodes=request.nodes, context=context)
    create = ["create", "--filename=-", "--output=json"]
    done = tools.ask(_kubectl(ticket, *create), "create the Job", to_yaml(manifests[:1]))
    if done.stderr.strip():
        say(f"kubectl says:\n{tools.quoted(done.stderr)}")
    job = json.loads(done.stdout)
    made = job["metadata"]
    ticket.namespace = made["namespace"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": made["name"], "uid": made["uid"]}
    owned = [m | {"metadata": m["metadata"] | {"ownerReferences": [owner]}} for m in manifests[1:]]
    try:
        if "backoffLimitPerIndex" not in job["spec"]:  # A field that is turned off is dropped.
            raise UsageError("the cluster has no backoffLimitPerIndex; it needs Kubernetes 1.29")
        tools.ask(_kubectl(ticket, *create), "create what the Job needs", to_yaml(owned))
    except BaseException:
        with contextlib.suppress(UsageError):
            KubernetesJob(ticket).delete()
        raise
    return ticket


def _current_context() -> str:
    """Empty inside a pod, where kubectl needs none."""
    command = ["kubectl", "config", "view", "--output=jsonpath={.current-context}"]
    return tools.ask(command, "read its configuration").stdout.decode().strip()


def _kubectl(ticket: Ticket, *args: str) -> list[str]:
    where = {"context": ticket.context, "namespace": ticket.namespace}
    return ["kubectl", *(f"--{flag}={value}" for flag, value in where.items() if value), *args]


class KubernetesJob:
    def __init__(self, ticket: Ticket) -> None:
        self._ticket = ticket
        self._job = f"job/{ticket.name}"

    def _ask(self, purpose: str, *args: str) -> bytes:
        return tools.ask(_kubectl(self._ticket, *args), purpose).stdout

    def _look(self) -> tuple[Manifest | None, list[Pod]]:
        ours = f"--selector={INSTANCE}={self._ticket.name}"
        found = self._ask("tell the job's state", "get", "jobs,pods", ours, "--output=json")
        items = json.loads(found)["items"]
        job = next((item for item in items if item["kind"] == "Job"), None)
        return job, sorted(Pod.read(item) for item in items if item["kind"] == "Pod")

    def state(self) -> State:
        job, pods = self._look()
        if job is None:
            return State("unknown", "the cluster no longer has it")
        conditions = job.get("status", {}).get("conditions", [])
        met = {each["type"] for each in conditions if each["status"] == "True"}
        if "Complete" in met:
            return State("succeeded", status=0)
        running = any(pod.started and not pod.ended for pod in pods)
        # Without its deadline, as after a `cancel` that was cut short, pods may yet start.
        over = "Failed" in met or job["spec"].get("activeDeadlineSeconds") == 1
        if _CANCELLED in job["metadata"].get("annotations", {}) and over and not running:
            return State("cancelled")
        troubles = [f"pod {pod.index}: {pod.trouble}" for pod in pods if pod.trouble]
        if "Failed" in met:
            gone = ["a pod was deleted"] * (len(pods) < self._ticket.nodes)
            status = next(filter(None, (pod.status for pod in pods)), None)
            return State("failed", (gone or troubles or [""])[0], status)
        if "Suspended" in met:
            return State("pending", "it is suspended, as by a queue")
        if len(pods) < self._ticket.nodes and not troubles:
            troubles = self._refusals()
        if len(pods) < self._ticket.nodes or not all(pod.started or pod.ended for pod in pods):
            return State("pending", troubles[0] if troubles else "")
        nodes = ", ".join(dict.fromkeys(pod.node for pod in pods))
        return State("running", "; ".join([f"on {nodes}", *troubles[:1]]))

    def _refusals(self) -> list[str]:
        """Why the Job cannot make its pods, as under a quota. Only an event tells."""
        which = f"--field-selector=involvedObject.name={self._ticket.name},reason=FailedCreate"
        with contextlib.suppress(UsageError):  # Not everybody may read events.
            events = json.loads(self._ask("list events", "get", "events", which, "--output=json"))
            return [event["message"] for event in events["items"][:1]]
        return []

    def lines(self, going: Callable[[], bool] | None) -> Iterator[bytes]:
        if going is not None:
            return self._follow(going)
        logs = [self._log(pod) for pod in self._with_logs()]
        return (text for _, text in heapq.merge(*logs, key=lambda line: line[0]))

    def _with_logs(self) -> list[Pod]:
        job, pods = self._look()
        if job is None:
            raise UsageError(f"the cluster no longer has {self._ticket.name}, nor its output")
        made = sum(job.get("status", {}).get(count, 0) for count in ("succeeded", "failed"))
        if made > len(pods):
            say(f"{made - len(pods)} of the pods of {self._ticket.name} are gone, with any output")
        return [pod for pod in pods if pod.started]

    def _log(self, pod: Pod) -> list[tuple[bytes, bytes]]:
        said = self._ask(f"read the log of {pod.name}", *_logs(pod))
        return [_stamped(line + b"\n") for line in said.removesuffix(b"\n").split(b"\n") if line]

    def _follow(self, going: Callable[[], bool]) -> Iterator[bytes]:
        """A stream for each pod. One that breaks is opened again where it left off."""
        heard: Queue[bytes] = Queue(1000)
        streams: dict[str, _Stream] = {}
        try:
            while going():
                with contextlib.suppress(UsageError):  # `going` decides how long to bear that.
                    if len(streams) < self._ticket.nodes or any(s.broken for s in streams.values()):
                        self._open(self._look()[1], streams, heard)
                until = time.monotonic() + _SECONDS_BETWEEN_LOOKS
                yield from _taken(heard, lambda: time.monotonic() < until)  # noqa: B023
            pods = self._with_logs()
            for _ in range(2):  # Only a stream that was opened after its pod's end is surely whole.
                self._open(pods, streams, heard)
                yield from _taken(heard, lambda: any(s.open for s in streams.values()))
                yield from _taken(heard, heard.qsize)
            if cut := [pod.name for pod in pods if not streams[pod.name].whole]:
                raise UsageError(
                    f"the job has ended, but the log of {', '.join(cut)} could not be read to its "
                    f"end; try `ringway submit fetch {self._ticket.name}`"
                )
        finally:
            for stream in streams.values():
                stream.close()

    def _open(self, pods: list[Pod], streams: dict[str, "_Stream"], heard: Queue[bytes]) -> None:
        for pod in pods:
            if pod.started:
                stream = streams.setdefault(pod.name, _Stream(heard))
                if not stream.open and not stream.whole:
                    stream.start(_kubectl(self._ticket, *_logs(pod), "--follow"), pod.ended)

    def cancel(self) -> None:
        """A pod whose deadline passes stays. The Job's deadline then removes those that wait."""
        self._ask("cancel the job", "annotate", "--overwrite", self._job, f"{_CANCELLED}=true")
        told: set[str] = set()
        deadline = None
        while running := [pod for pod in self._look()[1] if pod.started and not pod.ended]:
            if new := {f"pod/{pod.name}" for pod in running} - told:
                self._ask("end the pods", "patch", *new, _DEADLINE_NOW)
                told |= new
            deadline = deadline or time.monotonic() + running[0].grace + 60
            if time.monotonic() > deadline:  # Their node does not answer.
                break
            time.sleep(1)
        self._ask("cancel the job", "patch", self._job, _DEADLINE_NOW)

    def delete(self) -> None:
        self._ask("delete the job", "delete", self._job, "--ignore-not-found")


def _logs(pod: Pod) -> list[str]:
    return ["logs", pod.name, f"--container={CONTAINER}", "--timestamps"]


def _stamped(line: bytes) -> tuple[bytes, bytes]:
    """The kubelet's stamps have one width, so they sort as text."""
    stamp, _, text = line.partition(b" ")
    return stamp, text


def _taken(heard: Queue[bytes], more: Callable[[], object]) -> Iterator[bytes]:
    while more():
        with contextlib.suppress(Empty):
            yield heard.get(timeout=0.1)


class _Stream:
    """One pod's log, from `kubectl logs --follow`, which also ends when a connection drops."""

    def __init__(self, heard: Queue[bytes]) -> None:
        self.open = False
        self.whole = False
        self._heard = heard
        self._last = (b"", 0)  # The latest stamp, and how many lines have had it.
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def broken(self) -> bool:
        return not self.open and not self.whole

    def start(self, command: list[str], pod_has_ended: bool) -> None:
        since = [f"--since-time={self._last[0].decode()}"] if self._last[0] else []
        self.open = True
        self._process = subprocess.Popen(
            [*command, *since], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        threading.Thread(
            target=self._read, args=(self._process, pod_has_ended), daemon=True
        ).start()

    def _read(self, process: subprocess.Popen[bytes], pod_has_ended: bool) -> None:
        assert process.stdout is not None
        at, new = (b"", 0), False
        with process:
            for line in process.stdout:
                stamp, text = _stamped(line)
                at = (stamp, at[1] + 1 if stamp == at[0] else 1)
                new = new or at > self._last  # The stamps of stdout and stderr may cross.
                if not line.endswith(b"\n") and (not pod_has_ended or process.wait()):
                    break  # It will come again, whole.
                if new:
                    self._last = at
                    self._heard.put(text)
        self.whole = pod_has_ended and not process.returncode
        self.open = False

    def close(self) -> None:
        if self._process:
            self._process.kill()
