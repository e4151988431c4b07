"""The settings of a secured broker, and of a client that logs in to one.

The broker keeps its plaintext listener, where the checks prepare things as its one super user.
"""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from brokers import HOST, Broker, free_port
from certificates import Identity

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
AUTHORIZER: dict[str, object] = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
}


def jaas(mechanism: str, options: Mapping[str, str]) -> str:
    module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
    words = "".join(f' {name}="{value}"' for name, value in options.items())
    return f"org.apache.kafka.common.security.{module} required{words};"


def sasl_settings(listener: str, plain_users: Mapping[str, str]) -> dict[str, object]:
    prefix = f"listener.name.{listener.lower()}"
    users = {f"user_{name}": password for name, password in plain_users.items()}
    settings: dict[str, object] = {f"{prefix}.sasl.enabled.mechanisms": ",".join(MECHANISMS)}
    for mechanism in MECHANISMS:
        options = users if mechanism == "PLAIN" else {}
        settings[f"{prefix}.{mechanism.lower()}.sasl.jaas.config"] = jaas(mechanism, options)
    return settings


def tls_settings(trusted: Path, own: Identity | None) -> dict[str, object]:
    """For a broker or a Java client."""
    settings: dict[str, object] = {"ssl.truststore.type": "PEM", "ssl.truststore.location": trusted}
    if own:
        settings |= {"ssl.keystore.type": "PEM", "ssl.keystore.location": own.store}
    return settings


def add_listener(broker: Broker, name: str, protocol: str | None = None) -> str:
    """To a broker that has not started. Returns the address."""
    address, settings = f"{HOST}:{free_port()}", broker.settings
    protocols = "listener.security.protocol.map"
    known = settings.get(protocols, "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT")
    settings[protocols] = f"{known},{name}:{protocol or name}"
    settings["listeners"] = f"{settings['listeners']},{name}://{address}"
    return address


@dataclass(frozen=True)
class Login:
    """A way in over TLS: by a mechanism and a password, or else by a certificate."""

    address: str
    trusted: Path
    mechanism: str = ""
    user: str = ""
    password: str = ""
    identity: Identity | None = None

    @property
    def protocol(self) -> str:
        return "SASL_SSL" if self.mechanism else "SSL"

    def properties(self) -> Path:
        """A new file for Kafka's `--command-config`."""
        settings = {"security.protocol": self.protocol, **tls_settings(self.trusted, self.identity)}
        if self.mechanism:
            login = jaas(self.mechanism, {"username": self.user, "password": self.password})
            settings |= {"sasl.mechanism": self.mechanism, "sasl.jaas.config": login}
        with tempfile.NamedTemporaryFile("w", dir=self.trusted.parent, delete=False) as file:
            file.writelines(f"{name}={value}\n" for name, value in settings.items())
        return Path(file.name)
