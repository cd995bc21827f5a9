"""The Connect stand-in as a pod's program. `POST /account/METHOD` edits its vaults."""

import json
from http.server import ThreadingHTTPServer

from tests.support import loopback
from tests.support.account import Account
from tests.support.connect import ConnectStandIn

TOKEN = "e2e-connect-token"


class Connect(ConnectStandIn):
    def _answer(self, target, authorization, method="GET", body=b""):
        if not target.startswith("/account/"):
            return super()._answer(target, authorization, method, body)
        arguments, options = json.loads(body)
        result = getattr(self.account, target.removeprefix("/account/"))(*arguments, **options)
        return loopback.Reply.json(result)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("0.0.0.0", 8080), loopback._Handler)
    server.owner = Connect(Account(), TOKEN).server
    server.serve_forever()
