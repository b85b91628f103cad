"""Convert termination signals to exceptions, so that cleanup code runs as it does for Ctrl-C."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Windows has no SIGHUP.
_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in {"SIGTERM", "SIGHUP"}]


class SignalInterrupt(KeyboardInterrupt):
    """Raised in the main thread when the process receives the signal `signal_number`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


@contextmanager
def convert_termination_signals() -> Iterator[None]:
    """Raise `SignalInterrupt` on the first SIGTERM or SIGHUP during the block.

    A signal that is ignored, as under ``nohup``, or that already has a handler is not changed.
    """
    is_interrupted = False

    def raise_once(signal_number: int, _frame: object) -> None:
        # Shells and `timeout` send a signal twice. The second must not abort the cleanup.
        nonlocal is_interrupted
        if not is_interrupted:
            is_interrupted = True
            raise SignalInterrupt(signal_number)

    can_set_handlers = threading.current_thread() is threading.main_thread()
    signals = [
        number
        for number in _TERMINATION_SIGNALS
        if can_set_handlers and signal.getsignal(number) == signal.SIG_DFL
    ]
    try:
        for number in signals:
            signal.signal(number, raise_once)
        yield
    finally:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
