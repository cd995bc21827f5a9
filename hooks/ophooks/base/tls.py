"""HTTPS connections that accept the certificates that kubectl and other Go programs accept.

From Python 3.13, urllib3 turns on VERIFY_X509_STRICT. That refuses a CA without a key identifier
or a key usage, as older EKS and MicroK8s clusters have and as `openssl req -x509` makes.
The issuer, the dates and the server's name are still checked.
"""

import ssl

import urllib3
from urllib3.util.ssl_ import create_urllib3_context, resolve_cert_reqs


class _Connection(urllib3.connection.HTTPSConnection):
    def connect(self) -> None:
        # urllib3 loads files into the context as it connects, so threads must not share one.
        self.ssl_context = create_urllib3_context(cert_reqs=resolve_cert_reqs(self.cert_reqs))
        self.ssl_context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not (self.ca_certs or self.ca_cert_data):
            self.ssl_context.load_default_certs()
        super().connect()


class Pool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _Connection


def use_in(manager: urllib3.PoolManager) -> urllib3.PoolManager:
    """Make a manager use these connections, and return it. One for a SOCKS proxy keeps its own."""
    if manager.pool_classes_by_scheme["https"] is urllib3.HTTPSConnectionPool:
        manager.pool_classes_by_scheme = manager.pool_classes_by_scheme | {"https": Pool}
    return manager
