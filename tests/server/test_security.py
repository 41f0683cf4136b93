import json
import shutil
import subprocess

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from sonolock.cli.connection import connect
from sonolock.client import (
    Client,
    Credentials,
    InvalidInputError,
    PermissionDeniedError,
    UnauthenticatedError,
    UnavailableError,
)
from sonolock.server.calls import SERVICE
from tests.server.rig import PATIENT, beaming, image, points
from tests.serving import LocalServer, ThreadServer, scrape

RIGHTS = ("feed", "watch", "operate")
TOKENS = {name: f"{name}-0123456789abcdef" for name in (*RIGHTS, "all")}


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    folder = tmp_path_factory.mktemp("pki")
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    for name, options in {
        "ca": "",
        "stranger": "",
        "server": f"{signed} -addext subjectAltName=IP:127.0.0.1",
        "console": signed,
        "unlisted": signed,
    }.items():
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        command += f" -subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def tls(pki):
    return {"tls_cert": pki / "server.pem", "tls_key": pki / "server.key"}


def access_file(folder, *clients):
    lines = []
    for entry in clients:
        lines += ["[[clients]]", *(f"{key} = {json.dumps(value)}" for key, value in entry.items())]
    (folder / "access.toml").write_text("\n".join(lines))
    return folder / "access.toml"


@pytest.fixture(scope="module")
def guarded(pki):
    clients = [
        {"name": name, "token": token, "rights": RIGHTS if name == "all" else [name]}
        for name, token in TOKENS.items()
    ]
    settings = {"access_file": access_file(pki, *clients), "metrics_port": 0, "log_level": "debug"}
    with LocalServer(**tls(pki), **settings) as server:
        yield server


def signed_in(server, pki, name):
    return Client(server.address, Credentials(TOKENS[name], pki / "ca.pem"), timeout_s=60)


def test_every_rpc_needs_a_known_token_and_health_needs_none(guarded, pki):
    trust = grpc.ssl_channel_credentials((pki / "ca.pem").read_bytes())
    with grpc.secure_channel(guarded.address, trust) as channel:
        for method in SERVICE.methods:
            for metadata in ((), (("authorization", f"Bearer {TOKENS['all']}x"),)):
                call = channel.stream_stream(f"/{SERVICE.full_name}/{method.name}")
                assert call(iter([b""]), metadata=metadata).code().name == "UNAUTHENTICATED"
        check = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert check.status == check.SERVING


def test_plain_text_and_the_wrong_authority_get_nowhere(guarded, pki):
    for ca in (None, pki / "stranger.pem"):
        client = Client(guarded.address, Credentials(TOKENS["all"], ca))
        with client, pytest.raises(UnavailableError, match="TLS"):
            client.info()


@pytest.mark.parametrize("right", RIGHTS)
def test_feeding_watching_and_operating_are_separate_rights(guarded, pki, right):
    with signed_in(guarded, pki, "all") as owner, signed_in(guarded, pki, right) as client:
        opened = owner.session(0.5, **PATIENT)
        session, snapshot = client.attach(opened.id, 0.5), opened.snapshot()
        needs = [
            ("feed", lambda: session.track(image())),
            ("watch", session.watch),
            ("operate", lambda: session.init_landmarks(image(), points())),
            ("operate", lambda: session.remove_landmark("a")),
            ("operate", lambda: session.update(quorum=1)),
            ("operate", lambda: session.arm(session.info().revision)),
            ("operate", session.disarm),
            ("operate", session.snapshot),
            ("operate", lambda: client.restore(snapshot)),
            ("operate", session.end),
        ]
        if right != "operate":
            needs += [
                ("operate", session.zero_here),
                ("operate", lambda: session.load_snapshot(snapshot)),
                ("operate", lambda: session.init_target(b"x")),
            ]
        for needed, attempt in needs:
            if needed == right:
                attempt()
            else:
                with pytest.raises(PermissionDeniedError, match=needed):
                    attempt()


def test_logs_are_json_name_the_author_and_hold_no_token_or_pixels(guarded, pki, tmp_path):
    (tmp_path / "token").write_text(TOKENS["all"] + "\r\n", "utf-8-sig")
    with connect(guarded.address, pki / "ca.pem", token_file=tmp_path / "token") as client:
        session = beaming(client)
        with pytest.raises(InvalidInputError):
            session.init_landmarks(image(), {"c": (-1, 0)})
        metrics = str(scrape(guarded))
    lines = guarded.log().splitlines()
    entries = [entry for entry in map(json.loads, lines) if entry.get("session") == session.id]
    assert {"detail": "armed", "author": "all"}.items() <= next(
        entry for entry in entries if entry["detail"] == "armed"
    ).items()
    assert max(map(len, lines)) < 1000
    assert not any("0123456789abcdef" in text for text in (*lines, metrics))
    assert session.id not in metrics
    assert TOKENS["all"] not in repr(Credentials(TOKENS["all"]))


def test_mutual_tls_admits_listed_certificates_with_their_rights(pki, tmp_path):
    def holder(name):
        files = (pki / f"{name}.pem", pki / f"{name}.key") if name else ()
        return Client(server.address, Credentials(None, pki / "ca.pem", *files))

    listed = access_file(tmp_path, {"name": "Room 1", "common_name": "console", "rights": ["Feed"]})
    with ThreadServer(**tls(pki), client_ca=pki / "ca.pem", access_file=listed) as server:
        with holder("console") as client:
            session = client.session(0.5)
            assert session.info().opened_by == "Room 1"
            with pytest.raises(PermissionDeniedError):
                session.disarm()
        for name, error in {
            None: UnavailableError,
            "stranger": UnavailableError,
            "unlisted": UnauthenticatedError,
        }.items():
            with holder(name) as client, pytest.raises(error):
                client.info()


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([], "clients: Field required"),
        ([{"token": "secret"}], "token: .*at least 16"),
        ([{"token": " " * 16}], "token: .*at least 16"),
        ([{"token": "secret" * 3, "rights": ["admin"]}], "rights"),
        ([{"token": "secret" * 3, "rigths": []}], "rigths"),
        ([{"token": "secret" * 3}] * 2, "the same token"),
        ([{"common_name": "x"}], "needs client_ca"),
        ([{}], "either token or common_name"),
    ],
)
def test_a_bad_access_file_stops_the_server_without_quoting_a_token(tmp_path, entries, cause):
    file = access_file(tmp_path, *({"name": "a", "rights": ["feed"]} | entry for entry in entries))
    with pytest.raises(InvalidInputError, match=cause) as caught:
        ThreadServer(access_file=file)
    assert "secret" not in str(caught.value)


def test_the_sdk_sends_no_token_in_plain_text_beyond_loopback(server):
    with pytest.raises(InvalidInputError, match="unencrypted"):
        Client(server.address.replace("127.0.0.1", "0.0.0.0"), Credentials(TOKENS["all"]))
