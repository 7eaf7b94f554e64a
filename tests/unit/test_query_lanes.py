"""The order in which waiting queries get a worker."""

from contextlib import ExitStack

import pytest

from vdiscope.server.flight.lanes import Lanes
from vdiscope.server.flight.refusal import Refusal


def test_the_oldest_gets_an_ordinary_worker_and_the_newest_untried_the_express():
    lanes = Lanes(["ordinary"], "express")
    with ExitStack() as held:
        first, twin, cheap, heavy = (held.enter_context(lanes.place(sql, -1)) for sql in "abcb")

        def take(place):
            return lanes.worker(place, lambda: False)

        def must_wait(place):
            with pytest.raises(Refusal, match="too busy"), take(place):
                pass

        must_wait(cheap)
        with take(first) as worker:
            assert worker == "ordinary"
            with take(heavy) as worker:
                assert worker == "express"
                lanes.mark_heavy("b")
            must_wait(heavy)
            with take(cheap) as worker:
                assert worker == "express"
            must_wait(twin)
        must_wait(heavy)
        with take(twin) as worker:
            assert worker == "ordinary"
