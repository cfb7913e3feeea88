import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from leasehold._host.attempt import HostedAttempt


def test_a_stop_spares_the_save_with_which_a_quick_thread_answers_it():
    called = threading.Event()
    channel = SimpleNamespace(is_open=True, send_now=lambda frame: b'"call"' in frame and called.set())
    attempt, saves = HostedAttempt(channel, {}, 1, None, bytearray()), []
    with ThreadPoolExecutor() as pool:

        def interrupt(interruption):
            saves.append(pool.submit(attempt.call_blocking, 1, b'{"save":{}}'))
            assert called.wait(30)

        attempt._work = SimpleNamespace(interrupt=interrupt)
        attempt.stop("stopped")
        attempt.reply(1, b'"done"')
        assert saves[0].result() == b'"done"'
