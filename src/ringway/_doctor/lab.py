"""The checks of several hosts, and of what lies between them."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from ringway._core import firewall
from ringway._core.errors import UsageError
from ringway._core.units import format_bandwidth
from ringway._doctor import host
from ringway._doctor.findings import Finding
from ringway._launch.lab import messages as m
from ringway._launch.lab.folders import OWN_FOLDER
from ringway._launch.lab.hosts import Host
from ringway._launch.lab.session import Session, opened, torch_releases
from ringway._launch.lab.survey import Survey

_BETWEEN = "between the hosts"
_SLOW_LINK = 200e6  # Bits a second: Wi-Fi, or a cable that has fallen back to 100 Mb/s.
_SLOW_TRIP = 5e-3


def examine(hosts: Sequence[Host]) -> Iterator[Finding]:
    """Hosts that cannot be reached are named, and the others are still checked."""
    try:
        with opened(hosts, {}) as session:
            for name, failure in session.failures.items():
                text, _, cure = failure.rpartition("\n")
                yield Finding("start", "fail", text, cure, name)
            yield from _folders(session)
            requests = {
                index: m.Examine(host.__name__, list(map(str, remote.host.devices)))
                for index, remote in enumerate(session.remotes)
            }
            answers = session.ask(requests, m.Examined).values()
            for name, answer in zip(session.names, answers, strict=True):
                for line in answer.stdout.splitlines():
                    yield replace(msgspec.json.decode(line, type=Finding), where=name)
            if len(session.remotes) > 1:
                yield from (replace(each, where=_BETWEEN) for each in _between(session))
    except UsageError as error:
        yield Finding("hosts", "fail", str(error), "Mend that, and run this again.", _BETWEEN)


def _folders(session: Session) -> Iterator[Finding]:
    named = {i: each.host.folder for i, each in enumerate(session.remotes) if each.host.folder}
    requests = {index: m.Enter([folder], [], create=False) for index, folder in named.items()}
    for index, entered in session.ask(requests, m.Entered).items():
        if entered.folder is None:
            text, cure = f"there is no {named[index]}", f"{OWN_FOLDER.capitalize()}."
            yield Finding("folder", "fail", text, cure, session.names[index])


def _between(session: Session) -> Iterator[Finding]:
    if differences := torch_releases(session):
        yield Finding("versions", "warn", differences, "Install one release, in any build, on all.")
    else:
        yield Finding("versions", "ok", "all have the same Ringway, and one release of PyTorch")
    survey = Survey.take(session)
    yield from _ports(survey)
    # One link at a time, so that none disturbs another, and those of a ring, as a job's are.
    for caller, routes in enumerate(survey.routes):
        callee = (caller + 1) % len(survey.hosts)
        if address := routes[callee].address:
            request = m.Measure(callee, address, survey.hosts[callee].port)
            measured = session.ask({caller: request}, m.Measured)[caller]
            yield judge_link(
                f"{survey.names[caller]} to {survey.names[callee]} ({address})", measured
            )


def _ports(survey: Survey) -> Iterator[Finding]:
    blocked = list(survey.blocked())
    for text, cure in blocked:
        yield Finding("ports", "fail", text, cure)
    if not blocked:
        ports = " or ".join({firewall.span(each.allowed_ports): None for each in survey.hosts})
        yield Finding("ports", "ok", f"every host reaches every other, on a port within {ports}")
    if walled := survey.walled():
        yield Finding(
            "other ports",
            "warn",
            f"closed on {', '.join(walled)}. Ringway needs none, but Gloo and NCCL do",
            "Add --replace to `ringway run`, or open all TCP ports between the hosts.",
        )


def judge_link(name: str, measured: m.Measured) -> Finding:
    trip, bandwidth = measured.round_trip, measured.bandwidth
    text = f"{name}: {format_bandwidth(bandwidth)}, round trip {trip * 1e3:.2f} ms"
    figures = {"bandwidth": bandwidth, "round_trip": trip}
    if bandwidth >= _SLOW_LINK and trip <= _SLOW_TRIP:
        return Finding("link", "ok", text, figures=figures)
    cure = (
        "That is slow. If the host has a wired address, give it as `address` in a host file, and "
        "check the cable with `ethtool`. Otherwise try --compression."
    )
    return Finding("link", "warn", text, cure, figures=figures)
