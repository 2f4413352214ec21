"""Read the hosts of a job, from a list or from a host file."""

import contextlib
import ipaddress
import re
import shlex
import tomllib
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ringway._core import devices
from ringway._core.devices import Spec
from ringway._core.errors import UsageError

MOST_HOSTS = 128
MOST_RANKS = 1024
_LARGEST_FILE = 1 << 20
_KEYS = ("name", "ranks", "devices", "python", "folder", "address", "env")
_SYNONYMS = {"host": "name", "slots": "ranks", "device": "devices", "interpreter": "python"}
_SYNONYMS |= {"cpu": "ranks", "count": "ranks", "ifhn": "address"}  # Open MPI's and MPICH's.
_IGNORED = ("max_slots", "max-slots")  # Open MPI's limit on oversubscribing.


class Host(Struct, frozen=True):
    name: str  # As ssh takes it.
    ranks: int | None = None
    devices: tuple[Spec, ...] = ()
    python: str | None = None
    folder: str | None = None
    address: str | None = None
    env: dict[str, str] = {}

    @property
    def own_ranks(self) -> int | None:
        """As it was given, or else one for each of its devices."""
        return self.ranks or len(self.devices) or None


def read(listed: str | list[str] | None, file: Path | None) -> list[Host]:
    """From `--hosts`, which may also name a file, or from `--hostfile`. Empty with neither."""
    if isinstance(listed, list):  # The flag may be given again.
        return _merged(host for each in listed for host in read(each, file))
    if listed is not None and file is not None:
        raise UsageError("give --hosts or --hostfile, not both")
    if listed is None:
        return [] if file is None else _from_file(file)
    if re.search(r"^[^:]*/|\.(toml|txt)$", listed) or Path(listed[:255]).is_file():
        return _from_file(Path(listed))
    with _within("--hosts"):
        return _merged(_host(_split_ranks(item)) for item in listed.replace(",", " ").split())


@contextlib.contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None


def _from_file(path: Path) -> list[Host]:
    with _within(str(path)):
        try:
            with path.expanduser().open(encoding="utf-8-sig") as file:
                text = file.read(_LARGEST_FILE + 1)
        except OSError as error:
            raise UsageError(f"cannot read this host file: {error.strerror}") from None
        except UnicodeError:
            raise UsageError("a host file must be saved as UTF-8") from None
        if len(text) > _LARGEST_FILE:
            raise UsageError("a host file may have at most 1 MiB")
        if path.suffix in (".yaml", ".yml", ".json"):
            raise UsageError("a host file must be TOML, or have MPI's lines of `HOST slots=N`")
        looks_like_toml = re.search(r"^[ \t]*(\[+\s*hosts?\b|\w+\s*=)", text, re.MULTILINE)
        return _merged(
            _from_toml(text) if path.suffix == ".toml" or looks_like_toml else _from_lines(text)
        )


def _from_lines(text: str) -> Iterator[Host]:
    """Open MPI's `host slots=2` and MPICH's `host:2`, with our keys too."""
    for number, line in enumerate(text.splitlines(), 1):
        with _within(f"line {number}"):
            try:
                words = shlex.split(re.sub(r"\s*=\s*", "=", line), comments=True)
            except ValueError:
                raise UsageError("a quote is not closed") from None
            if not words:
                continue
            fields = _split_ranks(words[0])
            for key, equals, value in (word.partition("=") for word in words[1:]):
                if not equals:
                    raise UsageError(f"write one host a line, as in `a slots=2`, not {key!r}")
                if key.lower() not in _IGNORED:
                    fields[key] = value
            host = _host(fields)
        yield host


def _from_toml(text: str) -> Iterator[Host]:
    try:
        defaults = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"this is not TOML: {error}") from None
    entries = defaults.pop("hosts" if "hosts" in defaults else "host", [])
    if isinstance(entries, dict) and all(isinstance(each, dict) for each in entries.values()):
        entries = [{"name": name, **fields} for name, fields in entries.items()]
    if not isinstance(entries, list) or not entries:
        raise UsageError('give each host a table that begins with [[hosts]] and name = "..."')
    shared = _spelt(defaults)
    for number, entry in enumerate(entries, 1):
        with _within(f"host {number}"):
            own = _spelt(entry if isinstance(entry, dict) else _split_ranks(str(entry)))
            host = _host(shared | own | {"env": _env(shared) | _env(own)})
        yield host


def _split_ranks(text: str) -> dict[str, Any]:
    """`name`, or `name:RANKS`."""
    with contextlib.suppress(ValueError):
        ipaddress.IPv6Address(text.rpartition("@")[2])
        return {"name": text}
    if text.startswith("ssh://"):
        return {"name": text}
    if bracketed := re.fullmatch(r"(.*)\[(.+)\](?::(.*))?", text):
        name, ranks = bracketed[1] + bracketed[2], bracketed[3]
        ranks = ranks if ":" in name else _refuse_name(text)
    else:
        name, colon, ranks = text.partition(":")
        ranks = ranks if colon else None
    if ranks and ranks.isdecimal() and (ranks == "22" or len(ranks) > 3):
        raise UsageError(
            f"in {text!r} the number counts ranks, but looks like a port; for a port write "
            f"ssh://{text}, and for so many ranks use a host file's slots={ranks}"
        )
    return {"name": name} if ranks is None else {"name": name, "ranks": ranks}


def _refuse_name(name: object) -> Any:
    raise UsageError(f"a host must be a name, an address or an ssh alias, not {name!r}")


def _spelt(fields: dict[str, Any]) -> dict[str, Any]:
    spelt = {}
    for given, value in fields.items():
        if (key := _SYNONYMS.get(given.lower(), given.lower())) not in _KEYS:
            close = get_close_matches(key, [*_KEYS, *_SYNONYMS], 1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(_KEYS)}"
            if key in ("user", "port"):
                hint = "put it in the name, as in me@host or ssh://me@host:2222"
            if isinstance(value, dict):
                hint = "if it is part of a host's name, put that name in quotes"
            raise UsageError(f"{given!r} is no key of a host; {hint}")
        spelt[key] = value
    return spelt


def _host(given: dict[str, Any]) -> Host:
    fields = _spelt(given)
    if (name := fields.get("name")) is None:
        raise UsageError("it needs a name")
    if not isinstance(name, str) or not re.fullmatch(r"[\w:][\w.@:%+/\[\]-]{0,254}", name):
        _refuse_name(name)
    ranks = fields.get("ranks")
    if ranks is not None and not (
        re.fullmatch("[0-9]{1,4}", str(ranks)) and 1 <= int(ranks) <= MOST_RANKS
    ):
        raise UsageError(f"the ranks of {name} must be from 1 to {MOST_RANKS}, not {ranks!r}")
    for key in ("python", "folder", "address"):
        value = fields.get(key)
        if value is not None and not (isinstance(value, str) and value and value.isprintable()):
            raise UsageError(f"the {key} of {name} must be a line of text, not {value!r}")
    listed = fields.get("devices", [])
    texts = listed if isinstance(listed, list) else [listed]
    specs = [s for text in texts for s in devices.parse_all(str(text), f"a device of {name}")]
    fields.update(ranks=ranks and int(ranks), devices=tuple(specs), env=_env(fields))
    return Host(**fields)


def _env(fields: dict[str, Any]) -> dict[str, str]:
    env = fields.get("env", {})
    if not isinstance(env, dict) or not all(
        name.isidentifier() and type(value) in (str, int, float) and "\0" not in str(value)
        for name, value in env.items()
    ):
        raise UsageError(f'env must be a TOML table such as {{ HF_HOME = "/data" }}, not {env!r}')
    return {name: str(value) for name, value in env.items()}


def _merged(hosts: Iterable[Host]) -> list[Host]:
    """As in MPI, a host that is named again gets more ranks."""
    merged: dict[str, Host] = {}
    for host in hosts:
        if earlier := merged.get(host.name):
            if replace(earlier, ranks=None) != replace(host, ranks=None):
                raise UsageError(f"{host.name} is named twice, with different settings")
            host = replace(host, ranks=(earlier.ranks or 1) + (host.ranks or 1))
        merged[host.name] = host
        if len(merged) > MOST_HOSTS:
            raise UsageError(f"a job may have at most {MOST_HOSTS} hosts")
    if not merged:
        raise UsageError("no host is named")
    return list(merged.values())
