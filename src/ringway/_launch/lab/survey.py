"""Have every host call every other, before a job depends on it."""

from collections.abc import Iterator
from dataclasses import dataclass

from ringway._core import firewall
from ringway._launch.lab import messages as m
from ringway._launch.lab.session import Session, refuse


@dataclass(frozen=True)
class Survey:
    names: list[str]
    hosts: list[m.Listening]
    routes: list[dict[int, m.Route]]  # By the caller, and then by the host that it called.

    @classmethod
    def take(cls, session: Session) -> "Survey":
        hosts = session.ask_all(m.Listen(alone=len(session.remotes) == 1), m.Listening)
        called = session.ask_all(m.Call(hosts), m.Called)
        return cls(session.names, hosts, [each.routes for each in called])

    @classmethod
    def of_sound_hosts(cls, session: Session) -> "Survey":
        """Raise UsageError unless every host reaches every other."""
        survey = cls.take(session)
        refuse(f"{text}\n{cure}" for text, cure in survey.blocked())
        return survey

    def blocked(self) -> Iterator[tuple[str, str]]:
        """For each host that some cannot reach: who they are, and the cure."""
        for host, (name, listening) in enumerate(zip(self.names, self.hosts, strict=True)):
            if failed := {i: route for i, route in self._to(host).items() if not route.address}:
                callers = ", ".join(self.names[i] for i in failed)
                attempts = next(iter(failed.values())).attempts
                yield (
                    f"{callers} cannot reach {name} on port {listening.port}{attempts}",
                    firewall.advice(name, listening.port, listening.allowed_ports),
                )

    def walled(self) -> list[str]:
        """The hosts that take connections only within RINGWAY_PORTS."""
        numbered = enumerate(self.names)
        return [name for i, name in numbered if any(r.walled for r in self._to(i).values())]

    def addresses(self, host: int) -> list[str]:
        """Those at which others have reached it, with loopback last."""
        proven = [route.address for route in self._to(host).values() if route.address]
        return sorted(dict.fromkeys(proven or self.hosts[host].addresses), key=_is_loopback)

    def _to(self, host: int) -> dict[int, m.Route]:
        return {i: routes[host] for i, routes in enumerate(self.routes) if i != host}


def _is_loopback(address: str) -> bool:
    return address.startswith("127.") or address == "::1"
