"""Real podman, registries and Slurm, each with its state in a folder of its own and on loopback only."""

import getpass
import http.server
import json
import os
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager

from tests.workspace import wait_until

PASSWORD = "open-sesame"
HTPASSWD = "ci:$2b$04$NW2JSsKHg1PH1dOmC9c4U.p2zpirPyomarzjrzALv32FN1CDHiPGK\n"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def daemon(arguments, log, env=None):
    # The registry would read podman's REGISTRY_AUTH_FILE as a setting of its own.
    env = {"PATH": os.environ["PATH"], **(env or {})}
    with log.open("w") as output:
        child = subprocess.Popen(arguments, stdout=output, stderr=output, env=env)
    try:
        yield child
    finally:
        child.terminate()
        try:
            child.wait(5)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


@contextmanager
def serve(answer):
    """A server whose `answer(request)` gives the status, the headers and the body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def respond(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_POST = do_DELETE = respond

        def log_message(self, *details):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def run_registry(folder, *, delete=True, read_only=False, auth=None):
    """Yields its host and port."""
    port = free_port()
    folder.mkdir(exist_ok=True)
    storage = {
        "filesystem": {"rootdirectory": str(folder / "data")},
        "delete": {"enabled": delete},
        "maintenance": {"readonly": {"enabled": read_only}},
    }
    settings = {"version": 0.1, "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}}
    (folder / "config.yml").write_text(json.dumps({**settings, **({"auth": auth} if auth else {})}))
    with daemon(["docker-registry", "serve", folder / "config.yml"], folder / "log"):
        wait_until(lambda: listens(port), 20)
        yield f"127.0.0.1:{port}"


class Podman:
    """A store of its own, whose containers have no network."""

    def __init__(self, folder):
        texts = {
            "CONTAINERS_CONF": f"""
                [containers]
                default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
                netns = "none"
                [engine]
                runtime = "runc"
                cgroup_manager = "cgroupfs"
                events_logger = "none"
                lock_type = "file"
                tmp_dir = "{folder}/tmp"
                [network]
                network_config_dir = "{folder}/networks"
            """,
            "CONTAINERS_STORAGE_CONF": f"""
                [storage]
                driver = "vfs"
                graphroot = "{folder}/graph"
                runroot = "{folder}/run"
            """,
            "CONTAINERS_REGISTRIES_CONF": "unqualified-search-registries = []",
        }
        self.env = {name: str(folder / name.lower()) for name in texts}
        for name, text in texts.items():
            (folder / name.lower()).write_text(text)

    def __call__(self, *arguments):
        ran = subprocess.run(
            ["podman", *arguments], env=os.environ | self.env, capture_output=True, text=True
        )
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.strip()

    def containers(self):
        return self("ps", "--all", "--quiet").split()

    def empty(self):
        self("rm", "--all", "--force", "--time=0")
        self("rmi", "--all", "--force")


class Cluster:
    def __init__(self, folder):
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}

    def __call__(self, *arguments):
        ran = subprocess.run(arguments, env=os.environ | self.env, capture_output=True, text=True, timeout=60)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.strip()

    def tasks(self, states="pending,running,completing"):
        return self("squeue", "--all", "--noheader", "--array", f"--states={states}", "--format=%i").split()

    def empty(self):
        self("scancel", f"--user={getpass.getuser()}")
        wait_until(lambda: not self.tasks())


@contextmanager
def run_cluster(folder):
    """One node, which claims four cores so that four jobs run side by side."""
    cluster = Cluster(folder)
    controller, node = free_port(), free_port()
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    (folder / "slurm.conf").write_text(f"""
        ClusterName=citasks
        SlurmctldHost={socket.gethostname().partition(".")[0]}(127.0.0.1)
        SlurmctldPort={controller}
        SlurmdPort={node}
        CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
        AuthInfo=socket={folder}/munge.socket
        SlurmUser=root
        StateSaveLocation={folder}/state
        SlurmdSpoolDir={folder}/spool
        SlurmctldPidFile={folder}/slurmctld.pid
        SlurmdPidFile={folder}/slurmd.pid
        MailProg=/bin/true
        ProctrackType=proctrack/linuxproc
        TaskPlugin=task/none
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU
        SchedulerParameters=batch_sched_delay=0,sched_interval=1
        SlurmdParameters=config_overrides
        KillWait=3
        NodeName=one NodeAddr=127.0.0.1 CPUs=4
        PartitionName=main Nodes=one Default=YES State=UP
        PartitionName=closed Nodes=one State=DOWN
    """)
    munge = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed", "log")]
    with ExitStack() as stack:
        munged = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *munge]
        stack.enter_context(daemon(munged, folder / "munged.log"))
        wait_until((folder / "munge.socket").exists, 20)
        stack.enter_context(daemon(["slurmctld", "-D"], folder / "slurmctld.log", cluster.env))
        wait_until(lambda: listens(controller), 20)
        stack.enter_context(daemon(["slurmd", "-D", "-N", "one"], folder / "slurmd.log", cluster.env))
        wait_until(lambda: cluster("sinfo", "--noheader", "--partition=main", "--format=%T") == "idle", 30)
        yield cluster
