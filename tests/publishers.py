"""Hugging Face and the other publishers of weights, on loopback.

It is an HTTPS proxy that answers every request itself, so the real addresses, clients and
redirects are used and nothing leaves the machine.
"""

import hashlib
import json
import os
import re
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import trustme

from mvedit_core.runtime.digests import sha256_of

COMMIT, CDN, XET = "c0" * 20, "cdn.example", "xet.example"
HOSTS = ("huggingface.co", "github.com", "dl.fbaipublicfiles.com", "www.cs.cmu.edu", CDN, XET)
LARGE = (".safetensors", ".bin", ".ckpt")  # these are in Git LFS, and so in Xet
CHUNK = 2**16


class Publishers(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        authority, self.tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(*HOSTS).configure_cert(self.tls)
        authority.cert_pem.write_to_path(pem := str(folder / "authority.pem"))
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().startswith("HF_") and not name.upper().endswith("_PROXY")
        }
        self.environment |= {"SSL_CERT_FILE": pem, "REQUESTS_CA_BUNDLE": pem}
        self.environment |= {"HF_HOME": str(folder / "hf"), "NO_PROXY": "127.0.0.1"}
        self.environment["HTTPS_PROXY"] = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.files, self.stored = {}, {}, {}
        self.sent, self.tokens = {}, {}  # bytes for each file's name; Authorization for each host
        self.hangs, self.resumes, self.pause = False, True, 0  # `pause` is seconds a chunk
        self.cut = self.stall = None  # after so many bytes of each answer
        self.closing = threading.Event()

    def publish(self, url, path):
        self.files[url] = self._store(path)

    def publish_repository(self, name, folder):
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        self.repositories[name] = {p.relative_to(folder).as_posix(): self._store(p) for p in paths}

    def _store(self, path):
        self.stored[sha256 := sha256_of(path)] = path
        return sha256

    def handle_error(self, request, address):
        """Clients hang up on purpose in these tests."""


def xet_hash(sha256):
    return hashlib.sha256(sha256.encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def do_CONNECT(self):
        if self.server.hangs:
            self.server.closing.wait(200)
            return
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
            Handler(inner, self.client_address, self.server)
        self.close_connection = True

    def do_GET(self):
        host, path = self.headers["Host"].removesuffix(":443"), unquote(urlsplit(self.path).path)
        self.server.tokens.setdefault(host, set()).add(self.headers["Authorization"])
        if host == CDN:
            self.send_file(path[1:])
        elif host == XET:
            self.answer_xet(path)
        elif host == "huggingface.co":
            self.answer_hub(path)
        elif sha256 := self.server.files.get(f"https://{host}{path}"):
            self.answer(302, Location=f"https://{CDN}/{sha256}")
        else:
            self.answer(404)

    do_HEAD = do_GET

    def answer(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.begin(status, **{"Content_Length": len(body)} | headers)
        if self.command == "GET":
            self.wfile.write(body)

    def begin(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def answer_hub(self, path):
        found = re.fullmatch(r"(/api/models)?/([^/]+/[^/]+)/?([^/]*)/?([^/]*)/?(.*)", path)
        if not found or (files := self.server.repositories.get(found[2])) is None:
            return self.answer(401, X_Error_Code="RepoNotFound")
        _, name, action, _, filename = found.groups()
        if action == "tree":
            return self.answer(200, [self.entry(*file) for file in files.items()])
        if action == "xet-read-token":
            fields = {"casUrl": f"https://{XET}", "accessToken": "t", "exp": 2**32}
            headers = {"X_Xet_Cas_Url": fields["casUrl"], "X_Xet_Access_Token": "t"}
            return self.answer(200, fields, X_Xet_Token_Expiration=2**32, **headers)
        if action != "resolve":
            siblings = [{"rfilename": each} for each in files]
            return self.answer(200, {"id": name, "sha": COMMIT, "siblings": siblings})
        if (sha256 := files.get(filename)) is None:
            return self.answer(404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)
        if not filename.endswith(LARGE):
            return self.send_file(sha256, ETag=f'"{sha256[:40]}"', X_Repo_Commit=COMMIT)
        token = f"https://huggingface.co/api/models/{name}/xet-read-token/{COMMIT}"
        return self.answer(
            302, Location=f"https://{CDN}/{sha256}", X_Repo_Commit=COMMIT,
            X_Linked_ETag=f'"{sha256}"', X_Linked_Size=self.server.stored[sha256].stat().st_size,
            X_Xet_Hash=xet_hash(sha256), Link=f'<{token}>; rel="xet-auth"',
        )  # fmt: skip

    def entry(self, name, sha256):
        size = self.server.stored[sha256].stat().st_size
        entry = {"type": "file", "path": name, "size": size, "oid": sha256[:40]}
        lfs = {"oid": sha256, "size": size, "pointerSize": 134}
        return entry | ({"lfs": lfs, "xetHash": xet_hash(sha256)} if name.endswith(LARGE) else {})

    def answer_xet(self, path):
        """Each file is one block of uncompressed chunks."""
        kind, name = path.rsplit("/", 1)
        file = next(p for sha256, p in self.server.stored.items() if xet_hash(sha256) == name)
        data = file.read_bytes()
        chunks = [data[at : at + CHUNK] for at in range(0, len(data), CHUNK)]
        block = b"".join(2 * (b"\0" + len(c).to_bytes(3, "little")) + c for c in chunks)
        if kind == "/block":
            return self.answer(206, block)
        if kind != "/v1/reconstructions":
            return self.answer(404)
        if int(re.findall(r"\d+", self.headers["Range"] or "0")[0]) >= len(data):
            return self.answer(416)
        span, url_range = {"start": 0, "end": len(chunks)}, {"start": 0, "end": len(block) - 1}
        place = {"range": span, "url": f"https://{XET}/block/{name}", "url_range": url_range}
        terms = [{"hash": name, "unpacked_length": len(data), "range": span}]
        plan = {"offset_into_first_range": 0, "terms": terms, "fetch_info": {name: [place]}}
        return self.answer(200, plan)

    def send_file(self, sha256, **headers):
        server, path = self.server, self.server.stored[sha256]
        asked, size = self.headers["Range"] if server.resumes else None, path.stat().st_size
        start = int(re.findall(r"\d+", asked)[0]) if asked else 0
        headers = {"ETag": f'"{sha256}"', "Content_Length": size - start} | headers
        if asked:
            headers["Content_Range"] = f"bytes {start}-{size - 1}/{size}"
        self.begin(206 if asked else 200, **headers)
        with path.open("rb") as file:
            file.seek(start)
            while self.command == "GET" and (chunk := file.read(CHUNK)):
                self.wfile.write(chunk)
                server.sent[path.name] = server.sent.get(path.name, 0) + len(chunk)
                time.sleep(server.pause)
                if file.tell() - start >= (server.stall or server.cut or size + 1):
                    server.closing.wait(200 if server.stall else 0)
                    self.close_connection = True
                    return


@contextmanager
def publishing(folder):
    with Publishers(folder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            with suppress(OSError):
                server.shutdown()
