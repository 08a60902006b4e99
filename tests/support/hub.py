"""A loopback server that answers as the Hugging Face Hub does, for one repository."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

REPOSITORY = "acme/tiny"
COMMIT = "c0ffee" * 6 + "abcd"


@dataclass
class Request:
    path: str
    range: str | None
    token: str | None


class Hub(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder = folder
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.bytes_sent = 0
        self.revisions = {"main", COMMIT}
        self.honours_ranges = True
        self.intercept = lambda path: None
        """Return a status and headers to answer with, in place of the usual answer."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(self.path.partition("?")[0])
        hub.requests.append(Request(path, self.headers["Range"], self.headers["Authorization"]))
        if answer := hub.intercept(path):
            self.answer(*answer)
        elif listing := re.fullmatch(f"/api/models/{REPOSITORY}(?:/revision/(.+))?", path):
            self.list_files(listing[1] or "main")
        elif file := re.fullmatch(f"/{REPOSITORY}/resolve/{COMMIT}/(.+)", path):
            self.send_file(hub.folder / file[1])
        else:
            self.answer(404, {"X-Error-Code": "RepoNotFound"})

    def list_files(self, revision):
        if revision not in self.server.revisions:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        folder = self.server.folder
        files = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
        siblings = [{"rfilename": file.as_posix()} for file in files]
        info = {"id": REPOSITORY, "sha": COMMIT, "siblings": siblings}
        return self.answer(200, {}, json.dumps(info).encode())

    def send_file(self, path):
        size = path.stat().st_size
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        status, headers, start, end = 200, {}, 0, size
        if wanted and self.server.honours_ranges:
            start, end = int(wanted[1]), min(size, int(wanted[2]) + 1)
            if start >= size:
                return self.answer(416, {"Content-Range": f"bytes */{size}"})
            status, headers = 206, {"Content-Range": f"bytes {start}-{end - 1}/{size}"}
        self.answer(status, headers | {"Content-Length": end - start})
        with path.open("rb") as file, suppress(ConnectionError):
            file.seek(start)
            while chunk := file.read(min(2**16, end - file.tell())):
                self.server.bytes_sent += len(chunk)
                self.wfile.write(chunk)
        return None

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    with Hub(folder) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
