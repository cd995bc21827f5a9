import os
import time

# Far above what anything takes, so that a slow machine fails no test.
WAIT_TIMEOUT = int(os.environ.get("TEST_PATIENCE", "60"))


def eventually(check, timeout=WAIT_TIMEOUT):
    """Return the first truthy result of `check`, which may also fail by assertion.

    A long wait checks less often, because most checks cost the API server a request.
    """
    started = time.monotonic()
    while True:
        try:
            result = check()
            assert result, f"still {result!r}"
        except AssertionError:
            waited = time.monotonic() - started
            if waited > timeout:
                raise
            time.sleep(0.05 if waited < 1 else 0.15)
        else:
            return result
