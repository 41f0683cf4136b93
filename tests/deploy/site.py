"""What a site has before it deploys: programs, credentials and ports."""

import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from sonolock.client import Credentials, Window
from sonolock.server.settings import load_settings

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
REPLICA_HOSTS = ("127.0.0.2", "127.0.0.3")  # like pods, two replicas use the same ports


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def run(*command, **options):
    """Return a command's output, which is also the message if it fails."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def make_credentials(folder):
    program("openssl")
    run(DEPLOY / "make-credentials.sh", folder, *REPLICA_HOSTS)
    return folder


def server_files(folder):
    """Return the settings of a server that uses these credentials."""
    files = {"tls_cert": "tls.crt", "tls_key": "tls.key", "access_file": "access.toml"}
    return {setting: folder / name for setting, name in files.items()}


def credentials_of(folder, name="physicist"):
    return Credentials((folder / f"{name}.token").read_text().strip(), folder / "ca.crt")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def fetch(url):
    """Return a page of one of the test's own servers, or nothing while it is not up."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            return response.read().decode()
    except OSError:
        return ""


def replaced(text, changes):
    """Point a shipped file at the test's own ports and folders."""
    for old, new in changes.items():
        assert old in text, f"the file no longer has {old!r}"
        text = text.replace(old, str(new))
    return text


def settings_from(variables, credentials, folder, monkeypatch, config=None):
    """Return what the server makes of a deployment's variables, with its secrets in `folder`."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value.replace(folder, str(credentials)))
    return load_settings(config)


def open_gate(client, phantom, **options):
    """Return a live session that allows the beam, however loaded the machine is."""
    patient = {"frame_period_s": 5, "max_age_s": 10, "frozen_after_s": 10, "latch_after_s": 60}
    window = Window((-3, -3), (3, 3))
    session = client.session(window=window, dwell_s=0, still_phantom=True, **patient, **options)
    shot = phantom.at(time.monotonic())
    session.init_landmarks(shot.frame, {"vessel": tuple(shot.truth_px[0])})
    feed(session, phantom)
    session.arm(session.zero_here().revision)
    assert feed(session, phantom).beam_on
    return session


def feed(session, phantom):
    return session.track(phantom.at(time.monotonic()).frame)
