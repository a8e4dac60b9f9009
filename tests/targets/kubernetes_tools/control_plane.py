"""Kubernetes' own control plane, on loopback. It has no machines: kubelet.py adds one."""

import contextlib
import http.client
import json
import re
import secrets
import ssl
import subprocess
from pathlib import Path

from tests.e2e.jobs import PATIENCE_SECONDS, wait_until
from tests.e2e.ports import free_ports
from troupe._targets.programs import die_with_parent

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
_CONTROLLERS = "job,garbagecollector,ttl-after-finished,endpointslice,serviceaccount,resourcequota"


class ControlPlane:
    """Its users are `admin`, who may do anything, and `trainer`, who may do what is granted."""

    def __init__(self, folder):
        prepare = [ROOT / "tools/setup/prepare", "environment", HERE / "environment.yml"]
        self.programs = Path(subprocess.check_output(prepare, text=True).strip()) / "bin"
        self.folder = folder
        self.certificate, self.key = folder / "server.crt", folder / "server.key"
        self._tokens = {user: secrets.token_hex(16) for user in ("admin", "trainer")}
        self._processes = []
        self._port, *self._etcd_ports = free_ports(3)

    def start(self):
        subprocess.run(
            [
                *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"),
                *("-addext", "subjectAltName=IP:127.0.0.1"),
                *("-keyout", self.key, "-out", self.certificate),
            ],
            check=True,
            capture_output=True,
        )
        self._trust = ssl.create_default_context(cafile=self.certificate)
        (self.folder / "tokens").write_text(
            "{admin},admin,1,system:masters\n{trainer},trainer,2\n".format(**self._tokens)
        )
        clients, peers = (f"http://127.0.0.1:{port}" for port in self._etcd_ports)
        self._spawn(
            "etcd",
            data_dir=self.folder / "etcd",
            listen_client_urls=clients,
            advertise_client_urls=clients,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
        )
        self._spawn(
            "kube-apiserver",
            etcd_servers=clients,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",  # It would refuse that address.
            secure_port=self._port,
            tls_cert_file=self.certificate,
            tls_private_key_file=self.key,
            token_auth_file=self.folder / "tokens",
            authorization_mode="RBAC",
            service_account_issuer="https://issuer.invalid",
            service_account_key_file=self.key,
            service_account_signing_key_file=self.key,
            service_cluster_ip_range="10.97.0.0/24",
            disable_admission_plugins="TaintNodesByCondition",
            enable_admission_plugins="OwnerReferencesPermissionEnforcement",
        )

        def ready():
            for process, log in self._processes:
                assert process.poll() is None, log.read_text()
            with contextlib.suppress(OSError):
                return self._request("GET", "/readyz")[0] == 200
            return False

        wait_until(ready, "the API server")
        self._admin = self.write_kubeconfig(self.folder / "admin.json", "default", user="admin")
        common = {"kubeconfig": self._admin, "secure_port": 0, "leader_elect": "false"}
        self._spawn("kube-controller-manager", controllers=_CONTROLLERS, **common)
        self._spawn("kube-scheduler", **common)

    def stop(self):
        for process, _ in reversed(self._processes):
            process.kill()
            process.wait()

    def write_kubeconfig(self, path, namespace, user="trainer"):
        """Its contexts are `test`, which is current, and `other`, where `trainer` has no rights."""
        cluster = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority": str(self.certificate),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": self._tokens[user]}}],
            "contexts": [
                {"name": name, "context": {"cluster": "test", "user": user, "namespace": space}}
                for name, space in [("test", namespace), ("other", "default")]
            ],
        }
        path.write_text(json.dumps(config))
        return path

    def add_namespace(self):
        """`trainer` has the manual's Role there."""
        name = f"test-{secrets.token_hex(4)}"
        self.ask("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        manual = (ROOT / "docs/targets/kubernetes.md").read_text()
        role = re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1]
        self.kubectl(name, "create", "--filename=-", feed=role)
        self.kubectl(name, "create", "rolebinding", "troupe", "--role=troupe", "--user=trainer")
        account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
        wait_until(lambda: self.ask("GET", account), "the namespace's service account")
        return name

    def kubectl(self, namespace, *words, feed=""):
        place = [f"--kubeconfig={self._admin}", f"--namespace={namespace}"]
        result = subprocess.run(
            [self.programs / "kubectl", *place, *words],
            input=feed,
            env={"HOME": str(self.folder)},
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def ask(self, method, path, body=None):
        """As `admin`. None if there is no such object."""
        status, reply = self._request(method, path, body)
        assert status < 300 or status == 404, reply
        return json.loads(reply) if status < 300 else None

    def _request(self, method, path, body=None):
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {
            "Authorization": f"Bearer {self._tokens['admin']}",
            "Content-Type": f"application/{kind}",
        }
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self._port, context=self._trust, timeout=PATIENCE_SECONDS
        )
        with contextlib.closing(connection):
            connection.request(method, path, body and json.dumps(body), headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

    def _spawn(self, program, **flags):
        words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        log = self.folder / f"{program}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [self.programs / program, *words],
                env={},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=die_with_parent(),
            )
        self._processes.append((process, log))
