"""A stand-in for a kubelet and the cluster's DNS. It runs each pod's container as a plain process.

Arguments, variables, Secrets and probes come from the pod as the API server has it. Only places change: a mount
becomes a folder, and a port or a Service's name becomes a port on loopback.
"""

import os
import re
import subprocess
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.error import HTTPError

from backing import NAMESPACE, Cluster, Object
from processes import Daemons, fetch, free_port, run

# The image's WORKDIR, which is also its user's home.
HOME = "/var/lib/leasehold"


def expand(text: str, variables: dict[str, str]) -> str:
    """What Kubernetes does to arguments and to variables' values."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda it: "$" if it[0] == "$$" else variables.get(it[1], it[0]), text
    )


def port_number(container: Object, port: int | str) -> int:
    return {port["name"]: int(port["containerPort"]) for port in container["ports"]}.get(str(port)) or int(
        port
    )


@dataclass
class Running:
    pod: Object
    env: dict[str, str]
    root: Path
    process: subprocess.Popen[bytes]
    is_ready: bool = False
    is_stopping: bool = False

    @property
    def name(self) -> str:
        return str(self.pod["metadata"]["name"])


class Node:
    def __init__(self, cluster: Cluster, daemons: Daemons, program: str, trusted: Path) -> None:
        self.cluster, self.daemons, self.program, self.trusted = cluster, daemons, program, trusted
        self.running: dict[str, Running] = {}
        # By a pod's name and its own port.
        self.ports: dict[tuple[str, int], int] = defaultdict(free_port)
        self.pods: list[Object] = []

    def sync(self) -> None:
        """Starts new pods, stops those that are deleted, and reports those that are ready."""
        self.pods = self.cluster.get("pods")["items"]
        wanted = {pod["metadata"]["uid"]: pod for pod in self.pods}
        for uid, it in list(self.running.items()):
            if it.process.poll() is not None:
                assert it.is_stopping and it.process.returncode == 0, f"{it.name} has exited: {it.process}"
                del self.running[uid]
            elif uid not in wanted and not it.is_stopping:
                if hook := it.pod["spec"]["containers"][0].get("lifecycle"):
                    run(*hook["preStop"]["exec"]["command"])
                it.process.terminate()
                it.is_stopping = True
            elif not it.is_ready and not it.is_stopping and self.passes_probes(it.pod):
                status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                with suppress(HTTPError):  # It has just been deleted.
                    self.cluster.call(
                        "PATCH", self.cluster.path(f"pods/{it.name}/status"), {"status": status}
                    )
                    it.is_ready = True
        secrets = {it["metadata"]["name"] for it in self.cluster.get("secrets")["items"]}
        for uid, pod in wanted.items():
            needed = {it["secret"]["secretName"] for it in pod["spec"]["volumes"] if "secret" in it}
            if needed <= secrets and all(it.name != pod["metadata"]["name"] for it in self.running.values()):
                self.running[uid] = self.start(pod)

    def named(self, part: str) -> list[Running]:
        return [it for it in self.running.values() if part in it.name and it.is_ready and not it.is_stopping]

    def exec(self, pod: Running, *arguments: str) -> str:
        """As `kubectl exec POD -- leasehold ARGUMENTS`."""
        return run(self.program, *arguments, env=pod.env, cwd=pod.env["HOME"]).strip()

    def resolve(self, text: str) -> str:
        """Replaces each [POD.]SERVICE.NAMESPACE.svc:PORT, which must lead to a pod."""

        def address(found: re.Match[str]) -> str:
            host, name, port = found[1], found[2], int(found[3])
            service = self.cluster.get(f"services/{name}")["spec"]
            pods = [it for it in self.pods if service["selector"].items() <= it["metadata"]["labels"].items()]
            assert pods and all("ports" in it["spec"]["containers"][0] for it in pods), (
                f"{name} selects wrongly"
            )
            if host:
                assert service["clusterIP"] == "None" and pods[0]["spec"]["subdomain"] == name, found[0]
            else:
                [target] = [it["targetPort"] for it in service["ports"] if it["port"] == port]
                host, port = (
                    pods[-1]["metadata"]["name"],
                    port_number(pods[-1]["spec"]["containers"][0], target),
                )
            return f"127.0.0.1:{self.ports[host, port]}"

        return re.sub(rf"(?:([-\w]+)\.)?([-\w]+)\.{NAMESPACE}\.svc:(\d+)", address, text)

    def passes_probes(self, pod: Object) -> bool:
        [container] = pod["spec"]["containers"]
        for probe in (value["httpGet"] for key, value in container.items() if key.endswith("Probe")):
            port = self.ports[pod["metadata"]["name"], port_number(container, probe["port"])]
            if fetch(f"{probe['scheme'].lower()}://127.0.0.1:{port}{probe['path']}", self.trusted) is None:
                return False
        return True

    def mount(self, volume: Object, folder: Path) -> None:
        folder.mkdir(parents=True)
        if source := volume.get("secret"):
            values = self.cluster.secret(source["secretName"])
            (folder / "..data").mkdir()
            for item in source.get("items") or [{"key": key, "path": key} for key in values]:
                (folder / "..data" / item["path"]).write_text(values[item["key"]])
                (folder / item["path"]).symlink_to(f"..data/{item['path']}")

    def start(self, pod: Object) -> Running:
        name, [container] = pod["metadata"]["name"], pod["spec"]["containers"]
        root = self.daemons.folder / pod["metadata"]["uid"][:8]
        root.mkdir(mode=0o700)
        volumes = {it["name"]: it for it in pod["spec"]["volumes"]}
        for mount in container["volumeMounts"]:
            self.mount(volumes[mount["name"]], Path(f"{root}{mount['mountPath']}"))
        Path(f"{root}{HOME}").mkdir(parents=True, exist_ok=True)

        def place(text: str) -> str:
            text = re.sub(r"/etc/leasehold|/var/lib/leasehold", lambda it: f"{root}{it[0]}", text)
            text = re.sub(r"0\.0\.0\.0:(\d+)", lambda it: f"127.0.0.1:{self.ports[name, int(it[1])]}", text)
            return self.resolve(text)

        variables: dict[str, str] = {}
        for entry in container["env"]:
            match entry.get("valueFrom"):
                case None:
                    variables[entry["name"]] = expand(entry.get("value", ""), variables)
                case {"fieldRef": {"fieldPath": "metadata.name"}}:
                    variables[entry["name"]] = name
                case {"secretKeyRef": {"name": secret, "key": key}}:
                    variables[entry["name"]] = self.cluster.secret(secret)[key]
                case other:
                    raise AssertionError(f"this stand-in cannot read {other}")
        env = {"PATH": os.environ["PATH"], "HOME": place(HOME), "TMPDIR": f"{root}/tmp"}
        env |= {key: place(value) for key, value in variables.items()}
        arguments = [place(expand(it, variables)) for it in container["args"]]
        if any(it.startswith("--blobs=s3:") for it in arguments):
            # Without these the server would turn to Amazon, or to a metadata service.
            assert env["AWS_ACCESS_KEY_ID"] and env["AWS_SECRET_ACCESS_KEY"]
            assert env["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:")
        process = self.daemons.start(name, self.program, *arguments, env=env, cwd=env["HOME"])
        return Running(pod, env, root, process)
