"""kubectl, and a real Kubernetes API server with no nodes: it admits or refuses pods, and runs none."""

import contextlib
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

from harness import install
from harness.process import CommandError, Process, free_port, run
from harness.server import Server

Manifest = dict[str, Any]
Kubectl = Callable[..., str]
"""Takes kubectl's arguments, and `manifests` for its standard input."""


def _programs() -> Path:
    return install.conda("kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16")


def kustomize(folder: Path) -> list[Manifest]:
    """What `kubectl apply -k` would send."""
    return list(yaml.safe_load_all(run([_programs() / "kubectl", "kustomize", folder])))


def _etcd(folder: Path) -> Server:
    port = free_port()
    clients, peers = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
    command = [
        str(_programs() / "etcd"),
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    ]
    return Server(command, port, "/health")


@contextlib.contextmanager
def api_server(folder: Path) -> Iterator[Kubectl]:
    """Starts the server with its state in `folder`, and gives a kubectl that is its administrator."""
    port, token, key = free_port(), secrets.token_hex(16), folder / "accounts.key"
    install.apt("openssl")
    run(["openssl", "genrsa", "-out", key, "2048"])
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    (folder / "kubeconfig").touch()

    def kubectl(*arguments: str | Path, manifests: list[Manifest] | None = None) -> str:
        connection = [
            f"--kubeconfig={folder / 'kubeconfig'}",
            f"--cache-dir={folder / 'cache'}",
            f"--server=https://127.0.0.1:{port}",
            f"--certificate-authority={folder / 'certs/apiserver.crt'}",
            f"--token={token}",
        ]
        return run([_programs() / "kubectl", *connection, *arguments], stdin=yaml.safe_dump_all(manifests or []))

    def is_ready() -> bool:
        try:
            return kubectl("get", "--raw=/readyz") == "ok"
        except CommandError:
            return False

    with _etcd(folder) as etcd:
        command = [
            str(_programs() / "kube-apiserver"),
            f"--etcd-servers={etcd.url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--cert-dir={folder / 'certs'}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://localhost",
            "--service-cluster-ip-range=10.0.0.0/24",
        ]
        with Process(command) as server:
            server.wait_until(is_ready, "readiness", timeout=300)
            yield kubectl
