"""A broker with an authorizer, TLS and a user called ana, who starts without ACLs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from brokers import Broker
from certificates import Identity, authority, issue
from processes import wait_until
from security import AUTHORIZER, MECHANISMS, Login, add_listener, sasl_settings, tls_settings
from toolbox import Toolbox
from topics import TIMEOUT_S

USER, PASSWORD = "ana", "ana-secret"
# ana by her password, and by her certificate.
PRINCIPALS = (f"User:{USER}", "User:CN=ana,OU=Rivers,O=Atlas")
CERTIFICATE = "certificate"
# franz-go logs in again a second before the end.
SHORT_SESSION_MS = 1300


@dataclass(frozen=True)
class Secured:
    broker: Broker
    toolbox: Toolbox
    trusted: Path
    ana: Identity
    # The address of each listener: SSL, SASL_SSL, and SHORT, whose sessions soon end.
    addresses: dict[str, str]

    def login(self, way: str, listener: str = "SASL_SSL") -> Login:
        """As ana, by a mechanism or by her certificate."""
        if way == CERTIFICATE:
            return Login(self.addresses["SSL"], self.trusted, identity=self.ana)
        return Login(self.addresses[listener], self.trusted, way, USER, PASSWORD)

    def allow(self, *options: str) -> None:
        """Takes kafka-acls' options for resources and operations, and returns once they hold."""
        before = self.toolbox.output(self.broker, "acls", "--list").count("principal=")
        principals = (f"--allow-principal={principal}" for principal in PRINCIPALS)
        added = self.toolbox.output(self.broker, "acls", "--add", *principals, *options)
        count = before + added.count("principal=")
        wait_until(
            lambda: self.toolbox.output(self.broker, "acls", "--list").count("principal=") == count,
            "the ACLs to be listed",
            TIMEOUT_S,
        )


@contextmanager
def secured(broker: Broker, toolbox: Toolbox, directory: Path) -> Iterator[Secured]:
    """Secures a broker that has not started, and runs it."""
    issuer = authority(directory / "authority")
    broker.settings |= {
        **AUTHORIZER,
        **tls_settings(issuer.certificate, issue(directory / "broker", "/CN=broker", issuer)),
        **sasl_settings("SASL_SSL", {USER: PASSWORD}),
        **sasl_settings("SHORT", {USER: PASSWORD}),
        "listener.name.ssl.ssl.client.auth": "required",
        "listener.name.short.connections.max.reauth.ms": SHORT_SESSION_MS,
        "offsets.topic.num.partitions": 1,
    }
    protocols = {"SSL": "SSL", "SASL_SSL": "SASL_SSL", "SHORT": "SASL_SSL"}
    addresses = {name: add_listener(broker, name, protocol) for name, protocol in protocols.items()}
    ana = issue(directory / "ana", "/O=Atlas/OU=Rivers/CN=ana", issuer)
    with broker:
        made = Secured(broker, toolbox, issuer.certificate, ana, addresses)
        for mechanism in MECHANISMS[1:]:
            credential = f"--add-config={mechanism}=[password={PASSWORD}]"
            toolbox.output(broker, "configs", "--alter", "--user", USER, credential)
        # Kafka applies changes in order, so once these show, the credentials hold as well.
        prefix = "--resource-pattern-type=prefixed"
        made.allow("--producer", "--consumer", "--topic=open-", "--group=open-", prefix)
        yield made
        broker.check_running()
