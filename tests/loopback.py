"""An HTTP server on loopback, standing in for a mirror, the Hub or a chat service."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.server.requests.append(self.path)
        self.server.headers.append(self.headers)
        self.server.bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        answers = self.server.answers.get(self.path)
        status, body, *headers = answers.pop(0) if answers else (self.server.status, b"")
        self.send_response(status)
        for header in [("Content-Length", len(body)), *headers]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_POST = answer

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """Gives each path's `answers` in turn, as (status, body, *headers), and else `status`."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.headers, server.bodies = [], [], []
        server.answers, server.status = {}, 404
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
