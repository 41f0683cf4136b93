"""Certificates that cannot work, and renewing certificates and tokens on SIGHUP."""

import ipaddress
import json
import signal
import time
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from sonolock.client import (
    Client,
    Credentials,
    HoldReason,
    InvalidInputError,
    PermissionDeniedError,
    UnauthenticatedError,
    UnavailableError,
)
from tests.server.rig import beaming, holds, image, told
from tests.server.test_lifecycle import probe
from tests.server.test_security import RIGHTS, access_file
from tests.serving import LocalServer, ThreadServer, scrape, wait_for

PEM = serialization.Encoding.PEM
EXPIRY = 'sonolock_certificate_expiry_timestamp_seconds{setting="%s"}'
NOW = datetime.now(UTC).replace(microsecond=0)


def certify(folder, name, days=(-1, 1), key=None, password=None):
    """Write a self-signed certificate for loopback, and return the settings that serve it."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    start, end = (NOW + timedelta(count) for count in days)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, start, end)
    loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    builder = builder.add_extension(x509.SubjectAlternativeName([loopback]), False)
    digest = None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    encrypt = serialization.BestAvailableEncryption
    lock = encrypt(password) if password else serialization.NoEncryption()
    files = {"tls_cert": folder / f"{name}.crt", "tls_key": folder / f"{name}.key"}
    files["tls_cert"].write_bytes(builder.sign(key, digest).public_bytes(PEM))
    files["tls_key"].write_bytes(key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, lock))
    return files


def append(path, other):
    path.write_bytes(path.read_bytes() + other.read_bytes())


def hang_up(server):
    """Send SIGHUP, and return what the server logs about it."""

    def outcomes():
        return [line for line in server.log().splitlines() if "reload" in line.partition(",")[2]]

    count = len(outcomes())
    server.process.send_signal(signal.SIGHUP)
    return json.loads(wait_for(lambda: outcomes()[count:])[0])


def grant(folder, **rights):
    clients = ({"name": n, "token": n * 8, "rights": list(r)} for n, r in rights.items())
    return access_file(folder, *clients)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"days": (-9, -1)}, rf"CN=tls in .*tls.crt expired on {NOW - timedelta(1):%Y-%m-%d}"),
        ({"days": (1, 9)}, "not valid until .* clock"),
        ({"password": b"secret"}, "without a password"),
        ({"key": ec.generate_private_key(ec.SECP521R1())}, "RSA, P-256 or P-384"),
        ({"key": ed25519.Ed25519PrivateKey.generate()}, "RSA, P-256 or P-384"),
    ],
)
def test_a_certificate_that_no_client_would_take_is_refused(tmp_path, options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        ThreadServer(**certify(tmp_path, "tls", **options))


def test_each_file_is_checked(tmp_path):
    good, old = certify(tmp_path, "good"), certify(tmp_path, "old", days=(-9, -1))
    for change, cause in (
        ({"tls_key": old["tls_key"]}, "old.key is not the key that matches"),
        ({"tls_cert": good["tls_key"]}, "good.key is not a PEM file of certificates"),
        ({"client_ca": old["tls_cert"]}, "old.crt expired"),
    ):
        with pytest.raises(InvalidInputError, match=cause):
            ThreadServer(**good | change)
    append(good["tls_cert"], old["tls_cert"])
    with pytest.raises(InvalidInputError, match=r"CN=old in .*good.crt expired"):
        ThreadServer(**good)


def test_expiries_are_exported_and_an_expired_server_is_not_ready(tmp_path, monkeypatch):
    files = certify(tmp_path, "tls", key=rsa.generate_private_key(65537, 2048))
    authorities = certify(tmp_path, "retired", days=(-9, -1))["tls_cert"]
    append(authorities, certify(tmp_path, "current", days=(-1, 5))["tls_cert"])
    with ThreadServer(**files, client_ca=authorities, metrics_port=0) as server:
        for setting, days in (("tls_cert", 1), ("client_ca", 5)):
            assert scrape(server)[EXPIRY % setting] == (NOW + timedelta(days)).timestamp()
        assert probe(server, "/readyz") == 200
        monkeypatch.setattr(time, "time", (NOW + timedelta(2)).timestamp)
        assert (probe(server, "/readyz"), probe(server, "/livez")) == (503, 200)


def test_sighup_renews_the_certificate_under_a_treatment_unless_a_file_is_bad(tmp_path):
    def connect(name):
        return Client(server.address, Credentials(name * 8, files["tls_cert"]), timeout_s=60)

    files, access = certify(tmp_path, "tls"), grant(tmp_path, old=RIGHTS)
    with LocalServer(**files, access_file=access, metrics_port=0) as server:
        with connect("old") as client, connect("old") as trusting_old, connect("old") as too_late:
            session = beaming(client)
            grant(tmp_path, old=RIGHTS, new=RIGHTS)
            with connect("new") as early:
                certify(tmp_path, "tls", days=(-9, -1))
                assert "expired" in hang_up(server)["cause"]
                with pytest.raises(UnauthenticatedError):
                    early.info()
            access.unlink()
            assert "access.toml" in hang_up(server)["cause"]
            assert trusting_old.info()
            assert scrape(server)["sonolock_reload_failed"] == 1

            certify(tmp_path, "tls", days=(-1, 90))
            grant(tmp_path, old=RIGHTS, new=RIGHTS)
            assert hang_up(server)["calls_ended"] == 0
            with pytest.raises(UnavailableError):
                too_late.info()
            assert session.track(image()).beam_on
        with connect("new") as client:
            assert client.info()
        metrics = scrape(server)
        assert metrics[EXPIRY % "tls_cert"] == (NOW + timedelta(90)).timestamp()
        assert metrics["sonolock_reload_failed"] == 0


def test_sighup_takes_up_a_new_authority_for_clients(tmp_path):
    files, authority = certify(tmp_path, "tls"), certify(tmp_path, "old")["tls_cert"]
    cert, key = certify(tmp_path, "new").values()
    proof = Credentials(None, files["tls_cert"], cert, key)
    with LocalServer(**files, client_ca=authority) as server:
        with Client(server.address, proof) as client, pytest.raises(UnavailableError):
            client.info()
        authority.write_bytes(cert.read_bytes())
        hang_up(server)
        with Client(server.address, proof) as client:
            assert client.info()


def test_the_streams_of_a_revoked_token_end(tmp_path):
    access = grant(tmp_path, scanner=RIGHTS, console=RIGHTS, visitor=RIGHTS)
    with (
        LocalServer(access_file=access) as server,
        Client(server.address, Credentials("scanner" * 8), timeout_s=60) as scanner,
        Client(server.address, Credentials("console" * 8), timeout_s=60) as console,
        Client(server.address, Credentials("visitor" * 8), timeout_s=60) as visitor,
    ):
        session = beaming(scanner)
        operated, visited = console.attach(session.id, 0.5), visitor.attach(session.id)
        kept, cut = operated.watch(), visited.watch(frames=True)

        grant(tmp_path, scanner=RIGHTS, console=RIGHTS, visitor=["feed"])
        assert hang_up(server)["calls_ended"] == 1
        wait_for(lambda: "lacks the right to watch" in cut.latest.detail)
        assert session.track(image()).beam_on
        assert holds(cut.latest, HoldReason.DISCONNECTED)
        with pytest.raises(PermissionDeniedError):
            visited.disarm()

        grant(tmp_path, console=RIGHTS)
        hang_up(server)
        wait_for(lambda: "revoked" in session.latest.detail)
        assert not session.latest.beam_on
        with pytest.raises(UnauthenticatedError):
            session.track(image())
        # The revoked feeder has made way for another, and someone must arm the session again.
        assert holds(operated.track(image()), HoldReason.DISARMED)
        told(kept, HoldReason.DISARMED)
        session.detach()
        assert "traceback" not in server.log().lower()


def test_sighup_leaves_a_server_without_credentials_running(server, client):
    session = beaming(client)
    assert hang_up(server)["event"] == "credentials reloaded"
    assert session.track(image()).beam_on
