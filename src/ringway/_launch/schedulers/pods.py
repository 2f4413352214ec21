"""Read from a pod's status how far it has come, and what is wrong with it."""

from typing import NamedTuple

from ringway._launch.schedulers.manifests import CONTAINER, Manifest

_INDEX = "batch.kubernetes.io/job-completion-index"
_USUAL = ("ContainerCreating", "PodInitializing", "Completed", "Error")
_PLAIN = {"DeadlineExceeded": "its time ran out", "OOMKilled": "it ran out of memory"}


class Pod(NamedTuple):
    index: int  # type: ignore[assignment]
    name: str
    node: str
    grace: int
    started: bool  # So it has a log.
    ended: bool
    status: int
    trouble: str

    @classmethod
    def read(cls, pod: Manifest) -> "Pod":
        status = pod.get("status", {})
        containers = status.get("containerStatuses", [])
        state: Manifest = next((c["state"] for c in containers if c["name"] == CONTAINER), {})
        return cls(
            index=int(pod["metadata"].get("annotations", {}).get(_INDEX, 0)),
            name=pod["metadata"]["name"],
            node=pod["spec"].get("nodeName", ""),
            grace=pod["spec"].get("terminationGracePeriodSeconds", 30),
            started="running" in state or bool(state.get("terminated", {}).get("startedAt")),
            ended=status.get("phase") in ("Succeeded", "Failed"),
            status=state.get("terminated", {}).get("exitCode", 0),
            trouble=_trouble(status, state),
        )


def _trouble(status: Manifest, state: Manifest) -> str:
    unplaced = [
        condition
        for condition in status.get("conditions", [])
        if condition["type"] == "PodScheduled" and condition["status"] == "False"
    ]
    for part in (status, *unplaced, *state.values()):
        if (reason := part.get("reason")) and reason not in _USUAL:
            return _PLAIN.get(reason) or ": ".join(filter(None, [reason, part.get("message")]))
    return ""
