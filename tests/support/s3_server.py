"""moto's S3 on HOST and PORT, one request at a time.

moto checks a write's condition and then writes, with no lock between. S3 does both at once.
"""

import io
import logging
import sys
import threading

from moto.server import create_backend_app
from werkzeug.serving import run_simple
from werkzeug.wsgi import get_input_stream

app, lock = create_backend_app("s3"), threading.Lock()


def atomic(environ, start_response):
    # The body is read first, so that a stalled client does not hold the lock.
    environ["wsgi.input"] = io.BytesIO(get_input_stream(environ).read())
    with lock:
        return list(app(environ, start_response))


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    run_simple(sys.argv[1], int(sys.argv[2]), atomic, threaded=True)
