"""Two real servers behind a real HAProxy, with TLS on both of its sides."""

import pytest

from sonolock.client import Client, Credentials, HoldReason, NotFoundError, UnauthenticatedError
from tests.deploy.cluster import Cluster
from tests.deploy.site import feed, open_gate
from tests.serving import wait_for

NAMES = [f"room-{number}" for number in range(10)]


@pytest.fixture
def cluster(tmp_path, credentials):
    with Cluster(tmp_path, credentials) as cluster:
        cluster.start()
        yield cluster


@pytest.fixture
def sessions(cluster, phantom):
    """Gating sessions that share one connection, so only their metadata can route them."""
    client = cluster.client()
    return {name: open_gate(client, phantom, session_id=name) for name in NAMES}


def test_sessions_spread_and_stick(cluster, sessions, phantom, credentials):
    first, second = cluster.sessions_on(0), cluster.sessions_on(1)
    assert min(len(first), len(second)) >= 2
    assert sorted([*first, *second]) == NAMES
    other = cluster.client()
    for name, session in sessions.items():
        assert feed(session, phantom).beam_on
        assert other.attach(name).watch().latest.beam_on

    stranger = Client(cluster.address, Credentials(ca=credentials / "ca.crt"))
    with stranger, pytest.raises(UnauthenticatedError):
        stranger.info()

    # A new proxy has no table, and finds them by the hash. The break latches each one.
    cluster.proxy.kill()
    cluster.proxy.wait()
    cluster.start_proxy()
    for number in (0, 1):
        cluster.wait_until(number, "UP", "L7OK")
    for session in sessions.values():
        wait_for(lambda s=session: feed(s, phantom).reasons == (HoldReason.DISARMED,))


def test_clients_of_a_killed_server_hold_then_restore_on_the_other(cluster, sessions, phantom):
    client, doomed = cluster.client(), cluster.sessions_on(0)
    before = {name: (sessions[name].snapshot(), sessions[name].info()) for name in doomed}
    watchers = [client.attach(name).watch() for name in doomed]
    assert all(watcher.latest.beam_on for watcher in watchers)

    cluster.replicas[0].process.kill()
    for watcher in watchers:
        wait_for(lambda w=watcher: HoldReason.DISCONNECTED in w.latest.reasons)
    for name, session in sessions.items():
        if name in doomed:
            wait_for(lambda s=session: HoldReason.DISCONNECTED in s.latest.reasons)
        else:
            assert feed(session, phantom).beam_on
    cluster.wait_until(0, "DOWN")

    restored = {}
    for name, (snapshot, old) in before.items():
        with pytest.raises(NotFoundError):
            feed(sessions[name], phantom)
        session = restored[name] = client.restore(snapshot, session_id=name)
        result, new = feed(session, phantom), session.info()
        assert result.reasons == (HoldReason.DISARMED,)
        assert (new.reference, new.settings) == (old.reference, old.settings)
        assert new.epoch != old.epoch
        assert result.target.image_mm == pytest.approx((0, 0), abs=0.5)
        session.arm(new.revision)
    assert cluster.sessions_on(1) == set(NAMES)

    # Their ids hash to the replica that now comes back, and they stay where they are.
    cluster.start_replica(0)
    for session in restored.values():
        assert session.info().armed
        assert feed(session, phantom).beam_on
    for watcher in watchers:
        wait_for(lambda w=watcher: w.latest.beam_on)


def test_a_draining_server_keeps_its_sessions_and_gets_no_new_ones(cluster, sessions, phantom):
    staying = cluster.sessions_on(0)
    cluster.replicas[0].process.terminate()
    cluster.wait_until(0, "NOLB")
    client = cluster.client()
    for name in NAMES:
        client.session(session_id=f"new-{name}")
    assert cluster.sessions_on(0) == staying
    for name in staying:
        assert sessions[name].info().armed
        assert feed(sessions[name], phantom).beam_on
        sessions[name].end()
    assert cluster.replicas[0].process.wait(30) == 0
