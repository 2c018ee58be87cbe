"""Looking at the processes of a run again and again, from a thread beside it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

from exitcost.support.process import Members
from exitcost.support.threads import beside

_PAUSE_S = 0.02


@contextmanager
def polling(look: Callable[[psutil.Process], None], members: Members) -> Iterator[None]:
    """Call `look` on each process before, during and after the block. Any of them may end."""

    def look_at_all() -> None:
        for process in members():
            with suppress(OSError, psutil.Error):
                look(process)

    def keep_looking(done: threading.Event) -> None:
        while not done.wait(_PAUSE_S):
            look_at_all()

    look_at_all()
    with beside(keep_looking):
        yield
    look_at_all()
