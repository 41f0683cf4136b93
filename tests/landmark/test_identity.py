"""When the best match after a loss is not to be believed."""

from sonolock.landmark.history import History, Lookalike
from sonolock.landmark.identity import choose
from sonolock.landmark.peaks import Peak


def is_certain(scores_by_place, lookalikes=()):
    """Whether the first place wins, five seconds after the landmark was last seen at 0."""
    history, blank = History(0j, 0.0), Peak(*[0] * len(Peak._fields))
    history.add(0j, 0.8, 0.1)
    history.lookalikes = [Lookalike(offset, 0.5) for offset in lookalikes]
    found = [blank._replace(position=at, score=score) for at, score in scores_by_place.items()]
    best, leads = choose(found, history, 0j, 5.0)
    assert best is found[0]
    return leads


def test_a_match_where_another_puts_a_known_lookalike_is_doubted():
    lookalikes = 12 + 0j, 12 - 18j, 22 - 9j
    assert is_certain({12 + 0j: 0.68, 5j: 0.39}, lookalikes)
    assert not is_certain({12 + 0j: 0.68, 0j: 0.39}, lookalikes)


def test_a_match_far_off_the_path_must_be_excellent():
    assert is_certain({20j: 0.63})
    assert not is_certain({38j: 0.63})
    assert is_certain({38j: 0.8})
