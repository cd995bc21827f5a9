"""`ophooks create-secrets`: make the hook token and the TLS certificates of an install, once."""

import os
import secrets
from datetime import UTC, datetime
from pathlib import Path

import click

from ophooks.base.formats import Json
from ophooks.base.problems import AskAgain
from ophooks.settings import SettingError

_TOKEN = "ophooks-hook-token"
_CERTIFICATES = {"ophooks-tls": "ophooks", "ophooks-connect-tls": "onepassword-connect"}
_NAMES = (_TOKEN, *_CERTIFICATES)
# Nothing could renew a certificate, so it gets the date by which RFC 5280 says "no expiry".
_VALIDITY = datetime(2020, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)

_namespace = click.option(
    "--namespace", default="ophooks", show_default=True, help="The namespace that ophooks runs in."
)


@click.command()
@_namespace
@click.argument("names", nargs=-1, type=click.Choice(_NAMES))
def create_secrets(namespace: str, names: tuple[str, ...]) -> None:
    """Create the Secrets with the hook token and the TLS certificates, unless they exist.

    Give names to create only those. It uses your kubeconfig, or in a pod the service account.
    """
    from ophooks.kube import client, cluster, credentials

    usual = Path(os.environ.get("HOME", "/"), ".kube/config")
    kubeconfig = os.environ.get("KUBECONFIG") or (str(usual) if usual.is_file() else None)
    try:
        api = client.ApiClient(credentials.for_service(kubeconfig))
        for name in names or _NAMES:
            # It has no owner and no label of a deployment tool, so that none prunes it.
            metadata = {"name": name, "namespace": namespace}
            secret: Json = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
            if name == _TOKEN:
                secret["stringData"] = {"token": secrets.token_hex(32)}
            else:
                data = certificate(_CERTIFICATES[name], namespace)
                secret |= {"type": "kubernetes.io/tls", "stringData": data}
            # Read first, since a full ResourceQuota refuses even to create a Secret that exists.
            exists = api.get(cluster.Address("v1", "Secret", namespace, name))
            outcome = "was created" if not exists and api.create(secret) else "exists already"
            click.echo(f"The Secret {namespace}/{name} {outcome}.")
    except cluster.Forbidden:
        needs = f"This needs the rights to get and create Secrets in {namespace}, and quota."
        raise click.ClickException(f"The Kubernetes API refused. {needs}") from None
    except (SettingError, cluster.ClusterError, AskAgain) as error:
        raise click.ClickException(str(error)) from None


@click.command()
@_namespace
@click.pass_context
def create_hook_token(context: click.Context, namespace: str) -> None:
    """Create only the Secret ophooks-hook-token, unless it exists."""
    context.invoke(create_secrets, namespace=namespace, names=(_TOKEN,))


def certificate(service: str, namespace: str) -> dict[str, str]:
    """Return a TLS Secret's data for a Service, and for `kubectl port-forward` to it.

    The CA is new and its key is not kept, so it can never sign another certificate.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca_name, name = map(x509.Name.from_rfc4514_string, (f"CN={service} CA", f"CN={service}"))
    hosts = service, f"{service}.{namespace}", f"{service}.{namespace}.svc", "localhost"
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    ca = (
        x509.CertificateBuilder(ca_name, ca_name, ca_key.public_key(), 1, *_VALIDITY)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(ca_key.public_key()), False)
    )
    server = (
        x509.CertificateBuilder(ca_name, name, key.public_key(), 2, *_VALIDITY)
        .add_extension(x509.SubjectAlternativeName(map(x509.DNSName, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH]), False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), False
        )
    )
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return {
        "ca.crt": ca.sign(ca_key, hashes.SHA256()).public_bytes(pem).decode(),
        "tls.crt": server.sign(ca_key, hashes.SHA256()).public_bytes(pem).decode(),
        "tls.key": key.private_bytes(pem, pkcs8, serialization.NoEncryption()).decode(),
    }
