"""Kubernetes' real control plane on loopback: etcd, API server, controllers and scheduler.

The user is an ordinary one, with the role `edit` in the namespace `team`.
"""

import contextlib
import http.client
import json
import os
import secrets
import socket
import ssl
import subprocess

from support import kubelet, namespaces
from support.daemons import daemon, require_root, until
from support.tools import BIN, require, unavailable

NODES = ("worker-a", "worker-b", "worker-c", "worker-d")
NAMESPACE = "team"

_BIN = BIN.parent / "kubernetes/bin"
_CONTROLLERS = (
    "job,garbagecollector,serviceaccount,endpointslice,resourcequota,clusterrole-aggregation,"
    "persistentvolume-binder"
)


def kubectl_path():
    if not (_BIN / "kubectl").exists():
        unavailable("Kubernetes is not in .venv; run `make cluster-tools`")
    return f"{_BIN}:{os.environ['PATH']}"


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.certificate, self.key = folder / "tls.crt", folder / "tls.key"
        self.env = {
            "KUBECONFIG": str(folder / "user.json"),
            "KUBECACHEDIR": str(folder / "cache"),
            "PATH": kubectl_path(),
        }
        self._tokens = {"admin": secrets.token_hex(16), "user": secrets.token_hex(16)}
        with contextlib.ExitStack() as held:
            taken = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
            self._port, *self._etcd_ports = (each.getsockname()[1] for each in taken)

    def api(self, method, path, body=None):
        """As the administrator. None for what does not exist."""
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {
            "Authorization": f"Bearer {self._tokens['admin']}",
            "Content-Type": f"application/{kind}",
        }
        link = http.client.HTTPSConnection("127.0.0.1", self._port, context=self._trust, timeout=60)
        with contextlib.closing(link):
            link.request(method, path, body and json.dumps(body), headers)
            said = (answer := link.getresponse()).read()
        if answer.status >= 400 and answer.status != 404:
            raise http.client.HTTPException(said)
        return None if answer.status == 404 else json.loads(said)

    def kubectl(self, *args, user="user", input=None):
        done = self._try(*args, user=user, input=input)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def _try(self, *args, user="user", input=None):
        command = [_BIN / "kubectl", f"--kubeconfig={self.folder}/{user}.json", *args]
        env = os.environ | self.env
        return subprocess.run(command, input=input, capture_output=True, text=True, env=env)

    def objects(self, kinds="jobs,pods,secrets,services"):
        return json.loads(self.kubectl("get", kinds, "--output=json"))["items"]

    def clear(self):
        self.kubectl("delete", "jobs,secrets,services,resourcequotas", "--all", user="admin")
        until(lambda: not self.objects(), self.folder)

    def _write_credentials(self):
        subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-keyout", self.key, "-out", self.certificate]
        request = [require("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
        subprocess.run([*request, *subject, *files], check=True, capture_output=True)
        self._trust = ssl.create_default_context(cafile=self.certificate)
        (self.folder / "tokens.csv").write_text(
            "{admin},admin,1,system:masters\n{user},user,2\n".format(**self._tokens)
        )
        server = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority": str(self.certificate),
        }
        for user, token in self._tokens.items():
            context = {"cluster": "test", "user": user, "namespace": NAMESPACE}
            configuration = {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "test", "cluster": server}],
                "users": [{"name": user, "user": {"token": token}}],
                "contexts": [{"name": "test", "context": context}],
                "current-context": "test",
            }
            (self.folder / f"{user}.json").write_text(json.dumps(configuration))

    def _start(self, running):
        def start(program, **flags):
            words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
            running.enter_context(daemon([_BIN / program, *words], self.folder / f"{program}.log"))

        self._write_credentials()
        clients, peers = (f"http://127.0.0.1:{port}" for port in self._etcd_ports)
        start(
            "etcd",
            data_dir=self.folder / "etcd",
            listen_client_urls=clients,
            advertise_client_urls=clients,
            listen_peer_urls=peers,
        )
        start(
            "kube-apiserver",
            etcd_servers=clients,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=self._port,
            tls_cert_file=self.certificate,
            tls_private_key_file=self.key,
            token_auth_file=self.folder / "tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer="test",
            service_account_key_file=self.key,
            service_account_signing_key_file=self.key,
            service_cluster_ip_range="198.19.0.0/24",
            kubelet_preferred_address_types="InternalIP",
            disable_admission_plugins="TaintNodesByCondition",
        )
        until(lambda: not self._try("get", "--raw=/readyz", user="admin").returncode, self.folder)
        own = {"kubeconfig": self.folder / "admin.json", "secure_port": 0, "leader_elect": "false"}
        start("kube-controller-manager", controllers=_CONTROLLERS, **own)
        start("kube-scheduler", **own)
        self.kubectl("create", "namespace", NAMESPACE, user="admin")
        baseline = "pod-security.kubernetes.io/enforce=baseline"
        self.kubectl("label", "namespace", NAMESPACE, baseline, user="admin")
        role = ["rolebinding", "user", "--clusterrole=edit", "--user=user"]
        self.kubectl("create", *role, user="admin")
        until(lambda: not self._try("get", "serviceaccount", "default").returncode, self.folder)


@contextlib.contextmanager
def built(folder):
    require_root()
    cluster = Cluster(folder)
    with namespaces.hosts(6) as hosts, contextlib.ExitStack() as running:
        cluster._start(running)
        cluster.kubelet = running.enter_context(kubelet.running(cluster, NODES, NAMESPACE, hosts))
        yield cluster
