"""A stand-in for Slack, Discord and other webhooks, on loopback. A path such as /500 answers with that status."""

import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received[self.path].append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if self.path == "/silent":
            self.server.closing.wait()
        if self.path not in ("/silent", "/hang-up"):
            self.send_response(int(self.path[1:]) if self.path[1:].isdigit() else 204)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    def log_message(self, *_):
        pass


class Webhook(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.received, self.closing = defaultdict(list), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def url(self, path):
        return f"http://127.0.0.1:{self.server_port}{path}"

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
