"""Stands in for the nodes' kubelets, their container engine and the cluster's name server.

A pod's command runs as user 1000 in namespaces of its own, on a root that has the system, this
Python environment and the pod's volumes, but none of the user's files. Its variables, mounts, names
and deadline all come from the API server, which in turn gets its status and its log from here.
"""

import base64
import contextlib
import http.client
import http.server
import re
import shlex
import ssl
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import psutil

from support.tools import BIN

IMAGE = "ringway:test"  # No other can be pulled.

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/dev", "/sys", "/proc")


def expand(word, variables):
    """As Kubernetes does in a container's command and arguments."""

    def value(match):
        return "$" if match[0] == "$$" else variables.get(match[1], match[0])

    return re.sub(r"\$\$|\$\(([^)]*)\)", value, word)


def _now(digits=0):
    now = datetime.now(UTC)
    return f"{now:%FT%T.%f}000Z" if digits else f"{now:%FT%T}Z"


class Container:
    def __init__(self, command, host, hosts_file):
        self.host, self.hosts_file = host, hosts_file
        self.lines = []
        self.began, self.started_at = time.monotonic(), _now()
        self.reason = self.kill_at = None
        self.reported = False
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, **pipes)
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self):
        with self.process:
            for line in self.process.stdout:
                self.lines.append((_now(9), line))

    def stop(self, grace, reason=None):
        """SIGTERM to the command alone, and SIGKILL to everything after the grace."""
        if self.kill_at is None:
            self.kill_at, self.reason = time.monotonic() + grace, reason
            with contextlib.suppress(psutil.Error, IndexError):
                main = psutil.Process(self.process.pid).children()[0].children()[0]
                main.terminate() if grace else main.kill()
        elif time.monotonic() > self.kill_at + 1:
            self.process.kill()


class Kubelet:
    def __init__(self, cluster, namespace, hosts):
        self.containers = {}
        self.serves_logs = True
        self.streams_last = None  # Seconds after which a log's stream is cut.
        self._cluster, self._free = cluster, list(hosts)
        self._namespace = namespace
        self._base = f"/api/v1/namespaces/{namespace}"

    def register(self, node, port):
        amounts = {"cpu": "4", "memory": "8Gi", "pods": "10", "nvidia.com/gpu": "2"}
        status = {
            "capacity": amounts,
            "allocatable": amounts,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        metadata = {"name": node, "labels": {"kubernetes.io/hostname": node}}
        self._cluster.api("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})

    def sync(self):
        pods = self._cluster.api("GET", f"{self._base}/pods")["items"]
        for pod in pods:
            if pod["spec"].get("nodeName"):
                self._sync(pod)
        names = self._names()
        for pod in pods:
            if (
                container := self.containers.get(pod["metadata"]["name"])
            ) and not container.reported:
                own = f"{container.host.address} {pod['spec']['hostname']}\n"
                with container.hosts_file.open("r+") as file:  # In place, since it is mounted.
                    file.write(f"127.0.0.1 localhost\n{own}{names}".ljust(2000) + "\n")

    def _names(self):
        """What the cluster's DNS serves: the ready endpoints of headless Services."""
        path = f"/apis/discovery.k8s.io/v1/namespaces/{self._namespace}/endpointslices"
        return "".join(
            f"{end['addresses'][0]} {end['hostname']}.{labels['kubernetes.io/service-name']}\n"
            for each in self._cluster.api("GET", path)["items"]
            if "service.kubernetes.io/headless" in (labels := each["metadata"]["labels"])
            for end in each["endpoints"] or []
            if end["conditions"]["ready"] and "hostname" in end
        )

    def _sync(self, pod):
        name, spec, deleted = (
            pod["metadata"]["name"],
            pod["spec"],
            "deletionTimestamp" in pod["metadata"],
        )
        container = self.containers.get(name)
        if container is None and not deleted:
            self._start(pod)
        elif container and container.reader.is_alive():
            grace = spec["terminationGracePeriodSeconds"]
            if time.monotonic() - container.began > spec.get("activeDeadlineSeconds", 1e9):
                container.stop(grace, "DeadlineExceeded")
            elif deleted or container.kill_at:
                container.stop(grace)
        elif container and not container.reported:
            self._report_end(pod, container)
        elif deleted:
            if container is None:
                self._report(pod, {"waiting": {}}, phase="Failed")
            self._cluster.api("DELETE", f"{self._base}/pods/{name}?gracePeriodSeconds=0")

    def _report(self, pod, state, **status):
        own = pod["spec"]["containers"][0]
        about = {"name": own["name"], "image": own["image"], "imageID": "", "restartCount": 0}
        status["containerStatuses"] = [about | {"ready": "running" in state, "state": state}]
        path = f"{self._base}/pods/{pod['metadata']['name']}/status"
        self._cluster.api("PATCH", path, {"status": status})

    def _report_end(self, pod, container):
        code = container.process.returncode
        code = code if code >= 0 else 128 - code
        ended = {"exitCode": code, "startedAt": container.started_at, "finishedAt": _now()}
        own_reason = container.reason if container.reason == "OOMKilled" else None
        ended["reason"] = own_reason or ("Error" if code else "Completed")
        phase = "Failed" if code or container.reason else "Succeeded"
        reason = None if own_reason else container.reason
        self._report(pod, {"terminated": ended}, phase=phase, reason=reason)
        container.reported = True
        self._free.append(container.host)

    def _start(self, pod):
        own = pod["spec"]["containers"][0]
        if own["image"] != IMAGE:
            waiting = {"reason": "ErrImagePull", "message": f"no image {own['image']}"}
            return self._report(pod, {"waiting": waiting})
        folder = self._cluster.folder / "pods" / pod["metadata"]["name"]
        (folder / "root").mkdir(parents=True, exist_ok=True)
        try:
            env, mounts = self._environment(pod), self._mounts(pod, folder)
        except LookupError:
            return self._report(pod, {"waiting": {"reason": "ContainerCreating"}})
        (folder / "hosts").write_text("127.0.0.1 localhost\n")
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        mounts |= {f"/etc/{name}": folder / name for name in ("hosts", "resolv.conf")}
        words = [expand(word, env) for word in (*own["command"], *own.get("args", []))]
        host = self._free.pop(0)
        command = _contained(pod["spec"]["hostname"], folder / "root", mounts, env, words)
        container = Container([*host.prefix, *command], host, folder / "hosts")
        self.containers[pod["metadata"]["name"]] = container
        addresses = {"podIP": host.address, "podIPs": [{"ip": host.address}]}
        running = {"running": {"startedAt": container.started_at}}
        return self._report(pod, running, phase="Running", startTime=_now(), **addresses)

    def _secret(self, name):
        if not (secret := self._cluster.api("GET", f"{self._base}/secrets/{name}")):
            raise LookupError(name)
        return {key: base64.b64decode(value) for key, value in secret["data"].items()}

    def _environment(self, pod):
        own = pod["spec"]["containers"][0]
        env = {"PATH": f"{BIN}:/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8"}
        for source in own.get("envFrom", []):
            env |= {k: v.decode() for k, v in self._secret(source["secretRef"]["name"]).items()}
        for variable in own.get("env", []):
            if "valueFrom" not in variable:
                env[variable["name"]] = expand(variable.get("value", ""), env)
                continue
            path, _, key = variable["valueFrom"]["fieldRef"]["fieldPath"].partition("['")
            part, field = path.split(".")
            env[variable["name"]] = pod[part][field][key[:-2]] if key else pod[part][field]
        return env

    def _mounts(self, pod, folder):
        sources = {}
        for volume in pod["spec"].get("volumes", []):
            (source := folder / volume["name"]).mkdir(exist_ok=True)
            source.chmod(0o777 if "emptyDir" in volume else 0o755)
            if "secret" in volume:
                for key, data in self._secret(volume["secret"]["secretName"]).items():
                    (source / key).write_bytes(data)
            elif claim := volume.get("persistentVolumeClaim"):
                path = f"{self._base}/persistentvolumeclaims/{claim['claimName']}"
                name = self._cluster.api("GET", path)["spec"]["volumeName"]
                bound = self._cluster.api("GET", f"/api/v1/persistentvolumes/{name}")
                source = bound["spec"]["hostPath"]["path"]
            sources[volume["name"]] = source
        mounts = pod["spec"]["containers"][0].get("volumeMounts", [])
        return {mount["mountPath"]: sources[mount["name"]] for mount in mounts}


def _contained(hostname, root, mounts, env, words):
    """A shell is process 1, as the pause container is in a pod that shares its processes."""
    import ringway

    python = {
        sys.prefix,
        sys.base_prefix,
        *ringway.__path__,
        *(p for p in sys.path if "site-packages" in p),
    }
    python = {str(Path(p).parents[2]) if p.endswith("site-packages") else p for p in python}
    image = {path: path for path in (*_SYSTEM, *sorted(python)) if Path(path).exists()}
    lines = [f"hostname {hostname}", f"mount -t tmpfs -o mode=755 root {root}"]
    lines.append(f"mkdir -m 1777 {root}/tmp")
    for inside, source in (image | mounts).items():
        target = shlex.quote(f"{root}{inside}")
        lines += [f"[ -e {target} ] || mkdir -p {target}"]
        lines += [f"mount --rbind {shlex.quote(str(source))} {target}"]
    lines.append(f'chroot --userspec=1000:1000 {root} env -i "$@" || exit')
    alone = ["unshare", "--uts", "--mount", "--ipc", "--pid", "--mount-proc", "--kill-child"]
    variables = [f"{name}={value}" for name, value in env.items()]
    return [*alone, "sh", "-ec", "\n".join(lines), "sh", *variables, *words]


def _logs_handler(kubelet):
    class Logs(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlparse(self.path)
            asked = {key: values[0] for key, values in parse_qs(url.query).items()}
            container = kubelet.serves_logs and kubelet.containers.get(url.path.split("/")[3])
            self.send_response(200 if container else 400)
            self.end_headers()
            with contextlib.suppress(OSError):
                self._send(container, asked) if container else None

        def _send(self, container, asked):
            sent, cut = 0, time.monotonic() + (kubelet.streams_last or 1e9)
            while True:
                last = not ("follow" in asked and container.reader.is_alive())
                for stamp, line in container.lines[sent:]:
                    sent += 1
                    if stamp[:19] >= asked.get("sinceTime", "")[:19]:
                        self.wfile.write(f"{stamp} ".encode() * ("timestamps" in asked) + line)
                if last or time.monotonic() > cut:
                    return
                time.sleep(0.05)

        def log_message(self, *_):
            pass

    return Logs


@contextlib.contextmanager
def running(cluster, nodes, namespace, hosts):
    kubelet, stop = Kubelet(cluster, namespace, hosts), threading.Event()

    def loop():
        while not stop.wait(0.3):
            with contextlib.suppress(http.client.HTTPException):  # A conflict; the next turn mends.
                kubelet.sync()

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.certificate, cluster.key)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _logs_handler(kubelet)) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for node in nodes:
            kubelet.register(node, server.server_port)
        (syncing := threading.Thread(target=loop)).start()
        try:
            yield kubelet
        finally:
            stop.set()
            syncing.join()
            server.shutdown()
            for container in kubelet.containers.values():
                container.process.kill()
