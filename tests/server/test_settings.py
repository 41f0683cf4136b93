import subprocess
import sys
from pathlib import Path

import pytest

from sonolock.core.errors import InvalidInputError
from sonolock.server.settings import ServerSettings, load_settings


@pytest.fixture
def file(tmp_path):
    return tmp_path / "server.toml"


def test_flags_beat_the_environment_which_beats_the_file(file, monkeypatch):
    file.write_text(
        '\ufeffport = 1\r\nMax-Sessions = 2\r\ndrain_s = 3\r\npreset = "Paper"', "utf-8"
    )
    monkeypatch.setenv("SONOLOCK_CONFIG", str(file))
    monkeypatch.setenv("SONOLOCK_PORT", "10")
    monkeypatch.setenv("SONOLOCK_MAX_SESSIONS", "20")
    monkeypatch.setenv("SONOLOCK_TOKEN", "a client's")
    settings = load_settings(port="100", drain_s=None)
    assert (settings.port, settings.max_sessions, settings.drain_s) == (100, 20, 3)
    assert settings.preset == "paper"


def test_a_misspelt_setting_is_an_error(file, monkeypatch):
    file.write_text("record_dri = 'x'")
    with pytest.raises(InvalidInputError, match=r"server.toml; did you mean 'record_dir'"):
        load_settings(file)
    monkeypatch.setenv("SONOLOCK_TLS_CRET", "x")
    with pytest.raises(InvalidInputError, match=r"environment.*did you mean 'tls_cert'"):
        load_settings()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("port = 70000", "port: .*65535"),
        ("device = 'gpu'", "device: .*'cuda'"),
        ("drain_s = nan", "drain_s: .*finite"),
        ("weights = 'absent'", "weights: .*file"),
        ("port = 1\nPort = 2", "sets port twice"),
        ("record_dir = '~no-such-user/x'", "record_dir: .*home folder"),
        ("port: 5", "not TOML.*line 1"),
        ("port = " + "[" * 5000, "not TOML"),
        ("#" * 2_000_000, "larger than"),
    ],
    ids=lambda text: text[:16],
)
def test_a_bad_value_names_its_cause(file, text, cause):
    file.write_text(text)
    with pytest.raises(InvalidInputError, match=cause):
        load_settings(file)


PATHS = [name for name, field in ServerSettings.model_fields.items() if "Path" in str(field)]


@pytest.mark.parametrize("name", PATHS)
@pytest.mark.parametrize("text", ["", " ", "None", "off"])
def test_a_path_that_means_none_never_leads_to_the_working_directory(file, monkeypatch, name, text):
    refusal = f"^{name}: '{text}' is not a path"
    file.write_text(f"{name} = '{text}'")
    with pytest.raises(InvalidInputError, match=refusal):
        load_settings(file)
    with pytest.raises(InvalidInputError, match=refusal):
        load_settings(**{name: text})
    monkeypatch.setenv(f"SONOLOCK_{name.upper()}", text)
    if text:
        with pytest.raises(InvalidInputError, match=refusal):
            load_settings()
    else:
        assert getattr(load_settings(), name) is None


def test_an_empty_config_is_refused():
    with pytest.raises(InvalidInputError, match="config: '' is not a path"):
        load_settings("")


def test_a_tilde_is_the_home_folder(file):
    file.write_text("record_dir = '~/records'")
    assert load_settings(file).record_dir == Path.home() / "records"


def test_listening_beyond_loopback_needs_encryption_and_authentication(file):
    file.touch()
    tls, everywhere = {"tls_cert": file, "tls_key": file}, {"host": "0.0.0.0"}
    assert (ServerSettings().host, ServerSettings().record_dir) == ("127.0.0.1", None)
    for half in ({}, tls, {"access_file": file}):
        with pytest.raises(InvalidInputError, match="--allow-insecure"):
            load_settings(**everywhere, **half)
    for whole in (tls | {"access_file": file}, tls | {"client_ca": file}, {"allow_insecure": "1"}):
        assert load_settings(**everywhere, **whole).host == "0.0.0.0"
    with pytest.raises(InvalidInputError, match="--allow-insecure-metrics"):
        load_settings(metrics_host="::", metrics_port=0, allow_insecure=True)


def test_the_command_reports_a_bad_flag_in_one_line():
    command = [sys.executable, "-m", "sonolock.cli", "serve", "--port", "0", "--drain-s", "soon"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert done.stderr.startswith("error: drain_s: ")
    assert done.stderr.count("\n") == 1


def test_every_setting_is_in_the_manual():
    page = (Path(__file__).parents[2] / "docs/server.md").read_text()
    assert [name for name in ServerSettings.model_fields if f"`{name}`" not in page] == []
