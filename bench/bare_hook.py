"""A sync hook that reads nothing, and answers with a fixed Secret. It takes PORT CERT KEY."""

import asyncio
import base64
import json
import re
import ssl
import sys


def answer(request):
    name = request["parent"]["metadata"]["name"]
    password = base64.b64encode(b"warm" if name == "warm-up" else b"first").decode()
    data = {"username": "YXBw", "password": password, "url": "cG9zdGdyZXM6Ly9kYg=="}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}
    # As in ophooks, Ready describes a Secret that has been seen.
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    is_seen = any(request["children"].values())
    return {"children": [secret], "status": ready if is_seen else request["parent"]["status"]}


async def serve(reader, writer):
    while not reader.at_eof():
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
        reply = json.dumps(answer(json.loads(body))).encode()
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(reply), reply))


async def main(port, certificate, key):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    server = await asyncio.start_server(serve, "127.0.0.1", int(port), ssl=tls)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
