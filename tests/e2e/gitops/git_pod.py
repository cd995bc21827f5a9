"""A Git server as a pod's program. `PUT /NAME` with files in JSON makes them the branch main.

It speaks as much of Git's smart HTTP protocol as a fetch needs. No commit has a parent, so one
pack serves every client, whatever it has and however shallow its clone is.
"""

import gzip
import hashlib
import json
import re
import struct
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TYPES = {"commit": 1, "tree": 2, "blob": 3}
heads, packs = {}, {}


def add(objects, kind, content):
    """Add an object in the form that a pack has, and return its ID."""
    digest = hashlib.sha1(f"{kind} {len(content)}\0".encode() + content).digest()
    header, size = [TYPES[kind] << 4 | len(content) & 15], len(content) >> 4
    while size:
        header[-1] |= 128
        header.append(size & 127)
        size >>= 7
    objects[digest] = bytes(header) + zlib.compress(content)
    return digest


def add_tree(objects, folder):
    entries = (
        f"40000 {name}\0".encode() + add_tree(objects, content)
        if isinstance(content, dict)
        else f"100644 {name}\0".encode() + add(objects, "blob", content.encode())
        for name, content in sorted(folder.items())
    )
    return add(objects, "tree", b"".join(entries))


def commit(folder):
    objects, who = {}, f"Test <test@example.com> {len(packs)} +0000"
    text = f"tree {add_tree(objects, folder).hex()}\nauthor {who}\ncommitter {who}\n\nChange\n"
    revision = add(objects, "commit", text.encode()).hex()
    pack = b"PACK" + struct.pack(">II", 2, len(objects)) + b"".join(objects.values())
    packs[revision] = pack + hashlib.sha1(pack).digest()
    return revision


def line(text):
    return f"{len(text) + 5:04x}{text}\n".encode()


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        heads[self.repository] = commit(json.loads(self.body()))
        self.reply("json", json.dumps(heads[self.repository]).encode())

    def do_GET(self):
        head = heads[self.repository]
        refs = line(f"{head} HEAD\0shallow symref=HEAD:refs/heads/main")
        refs += line(f"{head} refs/heads/main")
        service = line("# service=git-upload-pack")
        self.reply("x-git-upload-pack-advertisement", service + b"0000" + refs + b"0000")

    def do_POST(self):
        request = self.body().decode()
        answer = b"0000" if "deepen" in request else b""
        if "done" in request:
            answer += line("NAK") + packs[re.search(r"want (\w{40})", request)[1]]
        elif "have" in request:
            answer += line("NAK")
        self.reply("x-git-upload-pack-result", answer)

    @property
    def repository(self):
        return self.path.split("/")[1]

    def body(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        return gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body

    def reply(self, media_type, body):
        self.send_response(200)
        self.send_header("Content-Type", f"application/{media_type}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    ThreadingHTTPServer(("0.0.0.0", 8080), Handler).serve_forever()
