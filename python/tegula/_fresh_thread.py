"""For questions whose answer is kept, and so must not depend on the caller's autocast, default device or modes."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def on_fresh_thread(work: Callable[[], Result]) -> Result:
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    # An executor takes no work once the main thread has returned, and some releases of Python then start no thread.
    try:
        threading.Thread(target=run).start()
    except RuntimeError:
        run()
    return outcome.result()
