"""A Hugging Face hub and its file server, both on this computer."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ID = "owner/tiny"
UNET = "unet/diffusion_pytorch_model.safetensors"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, status, body=b"", cut=None, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body[:cut])

    def send_file(self, hub, name):
        data = hub.spoil.get(name) or (hub.folder / name).read_bytes()
        start, last = self.headers.get("Range", "bytes=0-")[6:].split("-")
        if last and hub.ranges:
            span = f"bytes {start}-{last}/{len(data)}"
            return self.answer(206, data[int(start) : int(last) + 1], Content_Range=span)
        start = int(start) if hub.ranges else 0
        cut = hub.cuts.pop(0) if name == UNET and hub.cuts and not last else None
        if start:
            span = f"bytes {start}-{len(data) - 1}/{len(data)}"
            return self.answer(206, data[start:], cut, Content_Range=span)
        return self.answer(200, data, cut)

    def do_GET(self):
        hub = self.server.hub
        hub.log.append((self.server is hub.front, self.path, self.headers))
        api, resolve = f"/api/models/{hub.repository}", f"/{hub.repository}/resolve/{hub.commit}/"
        if (trouble := hub.trouble(self.path, self.headers)) is not None:
            return trouble and self.answer(trouble[0], **trouble[1])  # or hangs up
        if self.server is not hub.front:
            return self.send_file(hub, self.path[1:].split("?")[0])
        if hub.token and self.headers.get("Authorization") != f"Bearer {hub.token}":
            return self.answer(401)
        if self.path == api:
            return self.answer(200, json.dumps({"sha": hub.commit}).encode())
        if self.path.startswith(f"{api}/tree/main"):
            path, _, cursor = self.path.partition("?cursor=")
            entries, first = hub.tree(path.split("/main")[1][1:]), int(cursor or 0)
            end = first + hub.page
            link = {"Link": f'<{path}>; rel="first", <{path}?cursor={end}>; rel="next"'}
            more = link if end < len(entries) else {}
            return self.answer(200, json.dumps(entries[first:end]).encode(), **more)
        if self.path.startswith(resolve) and self.path.endswith(".safetensors"):
            port, name = hub.storage.server_port, self.path.removeprefix(resolve)
            return self.answer(302, Location=f"http://127.0.0.1:{port}/{name}?signed=a%2Fb")
        if self.path.startswith(resolve):
            return self.answer(307, Location="/cache/" + self.path.removeprefix(resolve))
        if self.path.startswith("/cache/"):
            return self.send_file(hub, self.path.removeprefix("/cache/"))
        return self.answer(404)


class Hub:
    def __init__(self, folder, repository=ID):
        self.repository = repository
        self.folder, self.commit, self.token, self.ranges = folder, "a" * 40, None, True
        self.log, self.cuts, self.spoil, self.page = [], [], {}, 1000
        self.trouble = lambda path, headers: None
        self.front, self.storage = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in "ab")
        for server in (self.front, self.storage):
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    @contextmanager
    def serving(self, monkeypatch):
        for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_HOME", str(Path("hf").absolute()))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{self.front.server_port}/")
        try:
            yield self
        finally:
            for server in (self.front, self.storage):
                server.shutdown()
                server.server_close()

    def tree(self, folder):
        entries = []
        for path in filter(Path.is_file, sorted((self.folder / folder).iterdir())):
            data = path.read_bytes()
            entry = {"type": "file", "path": str(path.relative_to(self.folder)), "size": len(data)}
            entry["oid"] = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
            if path.suffix == ".safetensors":
                entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest()}
            entries.append(entry)
        return entries

    def fetched(self):
        return {path.split(self.commit)[1][1:] for _, path, _ in self.log if "/resolve/" in path}

    def weight_ranges(self):
        """Each request to the file server: the file, and the bytes that were asked for."""
        asked = [(path, own.get("Range")) for front, path, own in self.log if not front]
        return [(path[1:].split("?")[0], span) for path, span in asked]

    def unet_ranges(self):
        """Without the requests for its header, which are those that have an end."""
        spans = [span for name, span in self.weight_ranges() if name == UNET]
        return [span for span in spans if span is None or span.endswith("-")]

    def gave_only_headers(self):
        def header_end(name):
            return 7 + int.from_bytes((self.folder / name).read_bytes()[:8], "little")

        asked = self.weight_ranges()
        return asked and all(
            span in ("bytes=0-7", f"bytes=0-{header_end(name)}") for name, span in asked
        )
