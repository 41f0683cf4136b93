"""Two replicas behind the shipped HAProxy configuration, on loopback, with a DNS of their own."""

import csv
import os
import shutil
import socket
import socketserver
import struct
import subprocess
import threading
from contextlib import ExitStack

from sonolock.client import Client
from tests.deploy import site
from tests.deploy.site import REPLICA_HOSTS as HOSTS
from tests.serving import LocalServer, wait_for

DOMAIN = "replicas.test"


class _Names(socketserver.BaseRequestHandler):
    """Answers as a headless service does."""

    def handle(self):
        query, connection = self.request
        question = query[12 : query.index(b"\0", 12) + 5]
        number = int(question[1 : 1 + question[0]].rpartition(b"-")[2])
        known, answer = number < len(HOSTS), b""
        if known and question.endswith(b"\0\1\0\1"):  # an IPv4 address is asked for
            answer = struct.pack(">HHHIH", 0xC00C, 1, 1, 30, 4) + socket.inet_aton(HOSTS[number])
        header = struct.pack(">5H", 0x8180 if known else 0x8183, 1, bool(answer), 0, 0)
        connection.sendto(query[:2] + header + question + answer, self.client_address)


class Cluster(ExitStack):
    def __init__(self, folder, credentials):
        super().__init__()
        self._haproxy, self._folder, self._credentials = (
            site.program("haproxy"),
            folder,
            credentials,
        )
        self._port, self._metrics_port, self._status_port = (site.free_port() for _ in range(3))
        self.address = f"127.0.0.1:{site.free_port()}"
        self.replicas = {}

    def start(self):
        names = self.enter_context(socketserver.UDPServer(("127.0.0.1", 0), _Names))
        threading.Thread(target=names.serve_forever, daemon=True).start()
        self.callback(names.shutdown)
        for name, as_mounted in ("ca.crt",) * 2, ("tls.crt",) * 2, ("tls.key", "tls.crt.key"):
            shutil.copy(self._credentials / name, self._folder / as_mounted)
        changes = {
            "parse-resolv-conf": f"nameserver own 127.0.0.1:{names.server_address[1]}",
            "bind :50051": f"bind {self.address}",
            ":50051": f":{self._port}",
            "port 9464": f"port {self._metrics_port}",
            "/etc/sonolock": self._folder,
        }
        config = site.replaced((site.DEPLOY / "kubernetes/base/haproxy.cfg").read_text(), changes)
        config += f"listen status\n    bind 127.0.0.1:{self._status_port}\n    stats uri /\n"
        (self._folder / "haproxy.cfg").write_text(config)
        self.start_proxy()
        for number in range(len(HOSTS)):
            self.start_replica(number)

    def start_proxy(self):
        command = self._haproxy, "-f", self._folder / "haproxy.cfg"
        options = {"env": os.environ | {"DOMAIN": DOMAIN}, "stdout": subprocess.DEVNULL}
        self.proxy = self.enter_context(site.running(*command, **options))

    def start_replica(self, number):
        server = LocalServer(
            host=HOSTS[number],
            port=self._port,
            metrics_host=HOSTS[number],
            metrics_port=self._metrics_port,
            drain_s=60,
            **site.server_files(self._credentials),
        )
        self.replicas[number] = self.enter_context(server)
        self.callback(server.process.kill)
        self.wait_until(number, "UP", "L7OK")

    def wait_until(self, number, status, check=""):
        """Wait for the proxy's own view of a replica."""

        def is_so():
            page = site.fetch(f"http://127.0.0.1:{self._status_port}/;csv")
            return any(
                row["svname"] == f"sonolock-{number}"
                and row["status"] == status
                and check in row["check_status"]
                for row in csv.DictReader(page.splitlines())
            )

        wait_for(is_so)

    def client(self):
        credentials = site.credentials_of(self._credentials)
        return self.enter_context(Client(self.address, credentials, timeout_s=60))

    def sessions_on(self, number):
        """Ask a replica itself."""
        credentials = site.credentials_of(self._credentials)
        with Client(self.replicas[number].address, credentials, timeout_s=60) as client:
            return {session.id for session in client.sessions()}
