"""Makes certificates with openssl. Each lasts two days."""

from dataclasses import dataclass
from pathlib import Path

from brokers import HOST
from processes import run


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path
    # The key and then the certificate, which is a PEM key store to Kafka.
    store: Path


def authority(stem: Path) -> Identity:
    """All have the same name, so a client offers a certificate to a broker that trusts another."""
    return _make(stem, "/CN=Authority")


def issue(stem: Path, subject: str, issuer: Identity) -> Identity:
    """For a client, or for a broker on loopback."""
    extensions = ["-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName=IP:{HOST}"]
    return _make(stem, subject, "-CA", issuer.certificate, "-CAkey", issuer.key, *extensions)


def _make(stem: Path, subject: str, *options: object) -> Identity:
    made = Identity(*(stem.with_suffix(suffix) for suffix in (".crt", ".key", ".pem")))
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", made.key]
    certificate = ["-x509", "-days", 2, "-subj", subject, "-out", made.certificate]
    run(["openssl", "req", *key, *certificate, *options])
    made.store.write_text(made.key.read_text() + made.certificate.read_text())
    return made
