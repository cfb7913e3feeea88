"""The chart's tests. Run them with deploy/helm/test."""

import json
import os
import secrets
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from urllib.error import HTTPError

from backing import Cluster, Object, make_certificate, start_postgres, start_s3
from node import Node
from processes import Daemons, attempt, fetch, run, wait_for

HERE = Path(__file__).parent
CHART = HERE.parent / "leasehold"
# Kubernetes, YAML, Helm and a shell would each make something else of it.
AWKWARD = """a: "b" 'c' #d $(LEASEHOLD_NAME) $$ $HOME {{ .e }} `f` \\g <é>"""
ODD_QUEUE = "-odd/queue #1+$(x)"

MISTAKES = {
    "image=": "set `image`",
    "pools.a.slot=2": "'slot' not allowed",
    "pools.a.slots=0": "/pools/a/slots",
    "pools.Big.slots=1": "'Big' does not match",
    "pools.a.queues[0]=b\\,c": "/pools/a/queues/0",
    "pools.a.labels.version=1": "want string",
    "pools.a.offers.memory=lots": "/pools/a/offers/memory",
    "pools.a.terminationGracePeriodSeconds=30": "must be more than handBackSeconds",
    "pools.a.secrets.tenant=red": "needs secrets.secret",
    "pools.a.token.secret=leasehold-admin-token": "not adminToken",
    "pools.a.autoscaling.enabled=true,pools.a.autoscaling.minReplicas=11": "more than maxReplicas",
    f"pools.{'a' * 40}.slots=1": "shorten the pool's name",
    "adminToken.secret=": "/adminToken/secret",
    "blobs.url=/data": "/blobs/url",
    "tls.caKey=tls.key": "/tls/caKey",
    "fullnameOverride=1st": "set fullnameOverride",
}


def bad_values_are_refused() -> None:
    run("helm", "lint", "--strict", CHART, "--set", "image=leasehold")
    for values, message in MISTAKES.items():
        done = attempt("helm", "template", "trial", CHART, "--set", "image=leasehold", "--set", values)
        assert done.returncode != 0 and message in done.stderr, f"{values}: {done.stderr}"


def status_of(call: Callable[[], object]) -> int:
    try:
        call()
    except HTTPError as error:
        return error.code
    return 200


class Release:
    """Each check goes on from the one before."""

    def __init__(self, daemons: Daemons, program: str) -> None:
        self.folder, self.cluster = daemons.folder, Cluster(daemons)
        self.bucket = self.folder / "s3" / "bucket"
        self.certificate, key = make_certificate(self.folder / "server")
        self.node = Node(self.cluster, daemons, program, self.certificate)
        endpoint, s3_key = start_s3(daemons, self.bucket)
        public = self.certificate.read_text()
        for name, values in {
            "leasehold-database": {"url": start_postgres(daemons)},
            "leasehold-admin-token": {"token": secrets.token_hex() + "\n"},
            "s3": s3_key,
            "tls": {"tls.crt": public, "ca.crt": public, "tls.key": key.read_text()},
            "keys": {"API_KEY": "a-secret-value"},
        }.items():
            self.cluster.create_secret(name, values)
        run("kubectl", "create", "-f", HERE / "keda.yaml")
        run("kubectl", "wait", "--for=condition=Established", "-f", HERE / "keda.yaml")
        self.s3 = {"url": "s3://bucket/files", "region": "us-east-1", "endpoint": endpoint, "secret": "s3"}
        self.values: Object = {"image": "leasehold", "pools": {"default": {}}}

    def helm(self, verb: str) -> None:
        path = self.folder / "values.json"
        path.write_text(json.dumps(self.values))
        run("helm", "lint", "--strict", CHART, "--values", path)
        done = attempt("helm", verb, "trial", CHART, "--values", path)
        # Pod Security's objections to a template are only warnings.
        assert done.returncode == 0 and not done.stderr, done.stderr

    def wait_for(self, what: str, condition: Callable[[], object]) -> None:
        def look() -> object:
            self.node.sync()
            return condition()

        wait_for(what, look)

    def is_rolled_out(self, kind: str) -> bool:
        def is_done(it: Object) -> bool:
            counts = {it["status"].get(key, 0) for key in ("replicas", "updatedReplicas", "readyReplicas")}
            is_seen = it["status"].get("observedGeneration") == it["metadata"]["generation"]
            return is_seen and counts == {it["spec"]["replicas"]}

        return all(map(is_done, self.cluster.get(kind, "apps/v1")["items"]))

    def roll_out(self) -> None:
        self.wait_for("the servers", lambda: self.is_rolled_out("statefulsets"))
        self.wait_for("the workers", lambda: self.is_rolled_out("deployments"))

    def leasehold(self, *arguments: str) -> str:
        return self.node.exec(self.node.named("-server-")[0], *arguments)

    def task(self, task: str) -> Object:
        return dict(json.loads(self.leasehold("show", "--json", task)))

    def finish(self, task: str) -> Object:
        self.wait_for(f"{task} to end", lambda: self.task(task)["state"] in ("succeeded", "failed"))
        return self.task(task)

    def outcomes(self, task: str) -> list[str]:
        return [it["outcome"] for it in self.finish(task)["attempts"]]

    def hold(self, name: str, queue: str) -> tuple[str, Path]:
        """Starts a task, which runs until the file exists."""
        gate = self.folder / name
        script = 'touch "$GATE.started"; until [ -e "$GATE" ]; do sleep 0.2; done'
        task = self.leasehold("submit", f"--queue={queue}", f"--env=GATE={gate}", "--run", script)
        self.wait_for(f"{task} to start", gate.with_suffix(".started").exists)
        return task, gate

    def create_token(self, secret: str, role: str) -> None:
        token = self.leasehold("token", "create", role, "--role", role)
        run("kubectl", "create", "secret", "generic", secret, "--from-file=token=/dev/stdin", input=token)

    def the_namespace_refuses_a_pod_that_is_not_restricted(self) -> None:
        wait_for("a service account", lambda: self.cluster.get("serviceaccounts")["items"])
        pod = {"metadata": {"name": "plain"}, "spec": {"containers": [{"name": "it", "image": "leasehold"}]}}
        assert status_of(lambda: self.cluster.call("POST", self.cluster.path("pods"), pod)) == 403

    def an_install_runs_a_task(self) -> None:
        self.values["server"] = {"minReadySeconds": 0, "stopDelaySeconds": 1}
        self.helm("install")
        self.wait_for("the servers", lambda: self.is_rolled_out("statefulsets"))
        self.create_token("leasehold-worker-token", "worker")
        self.roll_out()
        roles = sorted(it["role"] for it in json.loads(self.leasehold("servers", "--json"))["items"])
        assert roles == ["active", "standby"], roles
        assert self.outcomes(self.leasehold("submit", "--", "true")) == ["succeeded"]

    def the_budget_lets_one_server_go_at_a_time(self) -> None:
        def evict(number: int) -> int:
            name = f"trial-leasehold-server-{number}"
            body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            return status_of(
                lambda: self.cluster.call("POST", self.cluster.path(f"pods/{name}/eviction"), body)
            )

        self.wait_for("an eviction", lambda: evict(0) == 200)
        assert evict(1) == 429
        self.node.sync()
        self.wait_for("another server", lambda: len(self.node.named("-server-")) == 2)

    def an_upgrade_replaces_every_pod_under_a_running_task(self) -> None:
        task, gate = self.hold("upgrade", "default")
        before, [worker] = set(self.node.running), self.node.named("-pool-")
        self.values |= {"image": "leasehold:next", "logFormat": "json", "blobs": self.s3}
        self.helm("upgrade")
        self.roll_out()
        self.wait_for("the drain", lambda: worker.is_stopping)
        assert [self.node.running[uid] for uid in before & set(self.node.running)] == [worker]
        gate.touch()
        assert self.outcomes(task) == ["succeeded"]
        self.wait_for("the old worker to exit", lambda: not before & set(self.node.running))

    def files_go_to_s3(self) -> None:
        task = self.leasehold("submit", "--keep=kept", "--run", "seq 100000 > kept")
        assert self.outcomes(task) == ["succeeded"]
        assert any(path.is_file() for path in self.bucket.glob("files/**/*"))

    def an_install_with_tls_and_every_option_becomes_ready(self) -> None:
        run("helm", "uninstall", "trial")
        self.wait_for("the pods to exit", lambda: not self.node.running)
        self.values |= {"tls": {"secret": "tls"}, "service": {"port": 443}}
        self.values["server"] |= {"extraArgs": ["--retain=30d"], "env": {"LEASEHOLD_LOG": "info"}}
        self.values["pools"] = {
            "none": {"replicas": 0, "securityContext": {"readOnlyRootFilesystem": False}},
            "scaled": {"queues": ["scaled", ODD_QUEUE], "slots": 2, "autoscaling": {"enabled": True}},
            "full": {
                "image": "leasehold:tools",
                "labels": {"odd": AWKWARD},
                "offers": {"memory": "1Gi", "units": 5_000_000, "cpu": 0.5},
                "enforceMemory": True,
                "secrets": {"secret": "keys", "tenant": "default"},
                "handlers": {"echo": f"cat > \"$LEASEHOLD_OUTPUT\" <<'END'\n{AWKWARD}\nEND"},
                "terminationGracePeriodSeconds": 12,
                "handBackSeconds": 10,
                "extraArgs": ["--cache-size=1GiB"],
                "env": {"ODD": AWKWARD},
                "resources": {"limits": {"cpu": 1, "memory": "2Gi"}},
                "volumes": [{"name": "scratch", "emptyDir": {}}],
                "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
                "podLabels": {"team": "data"},
                "podAnnotations": {"note": AWKWARD},
                "nodeSelector": {"disk": "fast"},
                "tolerations": [{"key": "batch", "operator": "Exists"}],
            },
        }
        self.helm("install")
        self.roll_out()
        none = self.cluster.get("deployments/trial-leasehold-pool-none", "apps/v1")["spec"]
        assert none["replicas"] == 0
        assert not none["template"]["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
        for worker in self.node.named("-pool-"):
            assert not any("PRIVATE KEY" in it.read_text() for it in worker.root.glob("etc/*/*/[!.]*"))

    def values_reach_tasks_as_they_were_written(self) -> None:
        script = 'test "$API_KEY" = a-secret-value && printf %s "$ODD" > "$LEASEHOLD_OUTPUT"'
        asks = [f"--label=odd={AWKWARD}", "--resource=units=5000000", "--secret=API_KEY"]
        for options in ([*asks, "--run", script], ["--kind=echo"]):
            task = self.finish(self.leasehold("submit", "--queue=full", *options))
            assert task.get("output", "").strip() == AWKWARD, task

    def memory_is_enforced(self) -> None:
        hog = [sys.executable, "-c", "import time; it = b'x' * 100_000_000; time.sleep(30)"]
        submit = ["submit", "--queue=full", "--resource=memory=32MiB", "--"]
        assert self.outcomes(self.leasehold(*submit, "sleep", "0.2")) == ["succeeded"]
        task = self.finish(self.leasehold(*submit, *hog))
        assert task["error"]["code"] == "out_of_memory", task

    def a_deleted_worker_hands_back_within_its_grace_period(self) -> None:
        task, gate = self.hold("grace", "full")
        [worker], began = self.node.named("-pool-full-"), time.monotonic()
        self.cluster.call("DELETE", self.cluster.path(f"pods/{worker.name}"))
        self.wait_for("the worker to exit", lambda: worker not in self.node.running.values())
        assert 2 <= time.monotonic() - began < worker.pod["spec"]["terminationGracePeriodSeconds"]
        gate.touch()
        assert self.outcomes(task) == ["released", "succeeded"]

    def the_scaler_reads_what_running_and_waiting_tasks_need(self) -> None:
        self.create_token("leasehold-keda-token", "read")
        name = "trial-leasehold-pool-scaled"
        scaled = self.cluster.get(f"scaledobjects/{name}", "keda.sh/v1alpha1")["spec"]
        modifiers = scaled["advanced"]["scalingModifiers"]
        assert scaled["scaleTargetRef"]["name"] == name and modifiers["target"] == "2"

        def read(trigger: Object) -> int:
            path = f"triggerauthentications/{trigger['authenticationRef']['name']}"
            [source] = self.cluster.get(path, "keda.sh/v1alpha1")["spec"]["secretTargetRef"]
            token, metadata = self.cluster.secret(source["name"])[source["key"]], trigger["metadata"]
            body = fetch(self.node.resolve(metadata["url"]), self.certificate, token)
            assert body, metadata
            return int(json.loads(body)[metadata["valueLocation"]])

        def demand() -> int:
            values = {it["name"]: read(it) for it in scaled["triggers"]}
            return sum(values[term] for term in modifiers["formula"].split(" + "))

        assert demand() == 0
        self.hold("first", "scaled")
        self.hold("second", ODD_QUEUE)
        self.leasehold("submit", f"--queue={ODD_QUEUE}", "--", "true")
        assert demand() == 3

        # As KEDA would. An upgrade must leave that alone.
        run("kubectl", "scale", f"deployment/{name}", "--replicas=2")
        self.helm("upgrade")
        assert self.cluster.get(f"deployments/{name}", "apps/v1")["spec"]["replicas"] == 2
        self.wait_for("the new worker to run the third task", lambda: demand() == 2)


def check(step: Callable[[], None]) -> None:
    began = time.monotonic()
    step()
    print(f"ok: {step.__name__.replace('_', ' ')} ({time.monotonic() - began:.1f} s)", flush=True)


def main(program: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # A worker's keeper may still be writing to its folder at the end.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name, Daemons(Path(name)) as daemons:
        os.environ["HOME"] = name
        try:
            check(bad_values_are_refused)
            release = Release(daemons, program)
            check(release.the_namespace_refuses_a_pod_that_is_not_restricted)
            check(release.an_install_runs_a_task)
            check(release.the_budget_lets_one_server_go_at_a_time)
            check(release.an_upgrade_replaces_every_pod_under_a_running_task)
            check(release.files_go_to_s3)
            check(release.an_install_with_tls_and_every_option_becomes_ready)
            check(release.values_reach_tasks_as_they_were_written)
            check(release.memory_is_enforced)
            check(release.a_deleted_worker_hands_back_within_its_grace_period)
            check(release.the_scaler_reads_what_running_and_waiting_tasks_need)
        except Exception:
            for log in sorted(daemons.folder.glob("*.log")):
                print(f"--- {log.name}", *log.read_text().splitlines()[-12:], sep="\n", file=sys.stderr)
            raise


if __name__ == "__main__":
    main(sys.argv[1])
