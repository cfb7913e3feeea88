"""What the chart needs around it: a Kubernetes control plane, PostgreSQL and S3."""

import base64
import json
import os
import secrets
import shutil
import signal
import ssl
import urllib.request
from pathlib import Path
from typing import Any

from processes import Daemons, attempt, fetch, free_port, run, wait_for

NAMESPACE = "trial"
Object = dict[str, Any]


def make_certificate(stem: Path) -> tuple[Path, Path]:
    certificate, key = stem.with_suffix(".crt"), stem.with_suffix(".key")
    options = "-x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=trial -addext subjectAltName=IP:127.0.0.1"
    run("openssl", "req", *options.split(), "-out", certificate, "-keyout", key)
    return certificate, key


def start_postgres(daemons: Daemons) -> str:
    """Gives the URL."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    assert found, "install PostgreSQL, and run this again"
    programs, home = Path(found).resolve().parent, daemons.folder / "postgres"
    port, password = free_port(), secrets.token_hex()
    home.mkdir(mode=0o700)
    (home / "password").write_text(password)
    options: dict[str, Any] = {"cwd": home}
    if os.geteuid() == 0:  # which PostgreSQL refuses
        options["user"] = "nobody"
        daemons.folder.chmod(0o711)
        shutil.chown(home, "nobody")
        shutil.chown(home / "password", "nobody")
    login = ["--username=trial", "--auth=password", "--pwfile=password"]
    run(programs / "initdb", "--no-sync", "--encoding=UTF8", *login, "data", **options)
    settings = f"-D data -F -h 127.0.0.1 -p {port} --unix_socket_directories=".split()
    daemons.start("postgres", programs / "postgres", *settings, stop=signal.SIGQUIT, **options)
    is_ready = [f"{programs}/pg_isready", "-h", "127.0.0.1", "-p", str(port)]
    wait_for("PostgreSQL", lambda: attempt(*is_ready).returncode == 0)
    return f"postgres://trial:{password}@127.0.0.1:{port}/postgres"


def start_s3(daemons: Daemons, bucket: Path) -> tuple[str, dict[str, str]]:
    """Gives the endpoint and the key."""
    bucket.mkdir(parents=True)
    address, password = f"127.0.0.1:{free_port()}", secrets.token_hex(16)
    env = {"MINIO_ROOT_USER": "trial", "MINIO_ROOT_PASSWORD": password, **os.environ}
    env |= {f"MINIO_{name}": "off" for name in ("UPDATE", "BROWSER", "CALLHOME_ENABLE")}
    daemons.start("minio", "minio", "server", bucket.parent, "--address", address, env=env)
    wait_for("MinIO", lambda: fetch(f"http://{address}/minio/health/ready") is not None)
    return f"http://{address}", {"AWS_ACCESS_KEY_ID": "trial", "AWS_SECRET_ACCESS_KEY": password}


class Cluster:
    """An API server with the controllers that make pods, and no node. helm and kubectl are pointed at it."""

    def __init__(self, daemons: Daemons) -> None:
        folder, port, self.token = daemons.folder, free_port(), secrets.token_hex()
        self.url = f"https://127.0.0.1:{port}"
        etcd, peers = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        daemons.start(
            "etcd",
            "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        certificate, key = make_certificate(folder / "apiserver")
        self.context = ssl.create_default_context(cafile=certificate)
        (folder / "tokens.csv").write_text(f"{self.token},trial,trial,system:masters\n")
        daemons.start(
            "apiserver",
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={folder}/tokens.csv",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=192.0.2.0/24",
        )
        server = {"server": self.url, "certificate-authority": str(certificate)}
        context = {"cluster": "it", "user": "it", "namespace": NAMESPACE}
        config = {
            "clusters": [{"name": "it", "cluster": server}],
            "users": [{"name": "it", "user": {"token": self.token}}],
            "contexts": [{"name": "it", "context": context}],
            "current-context": "it",
        }
        kubeconfig = folder / "kubeconfig"
        kubeconfig.touch(mode=0o600)
        kubeconfig.write_text(json.dumps(config))
        os.environ["KUBECONFIG"] = str(kubeconfig)
        wait_for("the API server", lambda: fetch(f"{self.url}/readyz", certificate, self.token))
        daemons.start(
            "controllers",
            "kube-controller-manager",
            f"--kubeconfig={kubeconfig}",
            "--controllers=serviceaccount,statefulset,deployment,replicaset,disruption,garbagecollector",
            "--secure-port=0",
            "--leader-elect=false",
        )
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": labels}})

    def call(self, method: str, path: str, body: Object | None = None) -> Object:
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": media}
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        with urllib.request.urlopen(request, timeout=30, context=self.context) as reply:
            return dict(json.load(reply))

    @staticmethod
    def path(name: str, group: str = "") -> str:
        return f"{f'/apis/{group}' if group else '/api/v1'}/namespaces/{NAMESPACE}/{name}"

    def get(self, name: str, group: str = "") -> Object:
        return self.call("GET", self.path(name, group))

    def create_secret(self, name: str, values: dict[str, str]) -> None:
        self.call("POST", self.path("secrets"), {"metadata": {"name": name}, "stringData": values})

    def secret(self, name: str) -> dict[str, str]:
        data = self.get(f"secrets/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}
