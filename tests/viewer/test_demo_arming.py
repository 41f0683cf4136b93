import re
import time

from playwright.sync_api import expect

from sonolock.cli.demo import Arming
from sonolock.cli.view import viewing
from sonolock.client import Frame
from tests.viewer.helpers import LAX


def test_the_demo_says_on_the_page_and_the_terminal_why_it_has_not_armed(
    page, server, client, shots, capsys
):
    def track():
        return session.track(shots[0].frame, captured_at_s=time.monotonic())

    with client.session(**LAX) as session, viewing(server.address, session.id, False) as remark:
        first = Frame(shots[0].frame.pixels, shots[0].frame.geometry, time.monotonic())
        session.init_landmarks(first, {"vessel": tuple(shots[0].truth_px[0])})
        page.goto(re.search(r"viewer is at (\S+)", capsys.readouterr().out)[1])
        notice, arming = page.locator("#notice"), Arming(session, 0.1, remark)
        expect(notice).to_have_text("The demo has not armed: it first watches 0.1 s of breathing")
        for time_s in (5, 6):
            arming.follow(time_s, session.watch().latest)  # No frame has been sent.
        expect(notice).to_contain_text("The demo has not armed: cannot zero")
        assert capsys.readouterr().out.count("cannot zero") == 1

        session.update(dwell_s=0.1)
        arming.follow(7, track())
        expect(notice).to_contain_text("the session was changed on the page")
        assert not session.info().armed
        session.arm(session.zero_here().revision)
        arming.follow(8, track())
        expect(notice).to_be_hidden()
