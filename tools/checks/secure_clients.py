"""Real clients that log in. Each writes the numbers below a count, or reads them in a group."""

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import programs
from security import Login
from toolbox import Outcome, Toolbox
from topics import TIMEOUT_S


def attempt(command: Sequence[object], stdin: str = "") -> Outcome:
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=TIMEOUT_S)
    return Outcome(done.returncode, done.stdout, done.stderr)


class SecureClient(ABC):
    # For each reason to be refused, a pattern for how the client reports Kafka's error.
    refusals: Mapping[str, str]

    @abstractmethod
    def write(self, login: Login, topic: str, count: int) -> Outcome: ...

    @abstractmethod
    def read(self, login: Login, topic: str, group: str, count: int) -> Outcome:
        """Prints each value on a line, and commits."""


class Driver(SecureClient):
    """RoundTrip.java and roundtrip/main.go, which take the same last arguments."""

    @abstractmethod
    def _run(self, login: Login, *arguments: object) -> Outcome: ...

    def write(self, login: Login, topic: str, count: int) -> Outcome:
        return self._run(login, "write", topic, count)

    def read(self, login: Login, topic: str, group: str, count: int) -> Outcome:
        return self._run(login, "read", topic, count, group)

    def outlast(self, login: Login, topic: str, sessions: int) -> Outcome:
        """Writes until it has logged in again so many times, and fails if it is disconnected."""
        return self._run(login, "outlast", topic, sessions)


@dataclass
class Java(Driver):
    toolbox: Toolbox

    def __post_init__(self) -> None:
        self.refusals = {
            "password": "SaslAuthenticationException: Authentication failed.*[Ii]nvalid",
            "certificate": "SslAuthenticationException",
            "topic": "TopicAuthorizationException",
            "group": "GroupAuthorizationException",
        }

    def _run(self, login: Login, *arguments: object) -> Outcome:
        return self.toolbox.call(login, "round-trip", login.properties(), *arguments)


class FranzGo(Driver):
    def __init__(self) -> None:
        self.refusals = {
            "password": "SASL_AUTHENTICATION_FAILED",
            "certificate": "remote error: tls: ",
            "topic": "TOPIC_AUTHORIZATION_FAILED",
            "group": "GROUP_AUTHORIZATION_FAILED",
        }

    def _run(self, login: Login, *arguments: object) -> Outcome:
        flags = {
            "bootstrap": login.address,
            "ca": login.trusted,
            "mechanism": login.mechanism,
            "user": login.user,
            "password": login.password,
            "identity": login.identity.store if login.identity else "",
        }
        words = (f"-{name}={value}" for name, value in flags.items())
        return attempt([*programs.go("roundtrip"), *words, *arguments])


class Kcat(SecureClient):
    def __init__(self) -> None:
        self.refusals = {
            "password": "SASL authentication error: Authentication failed.*[Ii]nvalid",
            "certificate": "SSL alert number",
            "topic": "Topic authorization failed",
            "group": "Group authorization failed",
        }

    def write(self, login: Login, topic: str, count: int) -> Outcome:
        values = "".join(f"{number}\n" for number in range(count))
        return attempt([*self._command(login), "-P", "-t", topic], values)

    def read(self, login: Login, topic: str, group: str, count: int) -> Outcome:
        options = ["-Xauto.offset.reset=earliest", "-Xfetch.wait.max.ms=50", "-c", count]
        return attempt([*self._command(login), *options, "-G", group, topic])

    def _command(self, login: Login) -> list[object]:
        settings = {"security.protocol": login.protocol, "ssl.ca.location": login.trusted}
        if login.identity:
            settings["ssl.certificate.location"] = login.identity.certificate
            settings["ssl.key.location"] = login.identity.key
        if login.mechanism:
            settings["sasl.mechanism"] = login.mechanism
            settings |= {"sasl.username": login.user, "sasl.password": login.password}
        return ["kcat", "-b", login.address, *(f"-X{k}={v}" for k, v in settings.items())]
