import re

import pytest

from ringway._core.devices import Spec
from ringway._core.errors import UsageError
from ringway._launch.lab.hosts import Host, read

CARDS = (Spec("cuda", 0), Spec("cuda", 1))
LAB = [Host("a.lab", 2, CARDS, "~/my env/python"), Host("me@b", None, (), "/opt/python")]
FILES = {
    "lines": """
        # The big one.
        a.lab slots = 2 max_slots=8 devices=cuda:0,CUDA:1 python="~/my env/python"

        me@b\tpython=/opt/python  # By the window.
    """,
    "array": """
        python = "/opt/python"
        [[hosts]]
        name = "a.lab"
        ranks = 2
        devices = ["cuda:0", "cuda:1"]
        python = "~/my env/python"
        [[hosts]]
        name = "me@b"
    """,
    "tables": """
        [hosts."a.lab"]
        slots = 2
        devices = "cuda:0, cuda:1"
        interpreter = "~/my env/python"
        [hosts."me@b"]
        python = "/opt/python"
    """,
}


@pytest.mark.parametrize("form", FILES)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_every_form_of_a_file_gives_the_same_hosts(tmp_path, form, encoding, newline):
    (path := tmp_path / "hosts").write_text(FILES[form], encoding, newline=newline)
    assert read(None, path) == read(str(path), None) == LAB


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("a, b,", [("a", None), ("b", None)]),
        ("a:2,b,a", [("a", 3), ("b", None)]),
        ("me@fd00::1,[fd00::2]:4", [("me@fd00::1", None), ("fd00::2", 4)]),
        ("ssh://me@a:2222", [("ssh://me@a:2222", None)]),
    ],
)
def test_lists(text, hosts):
    assert [(host.name, host.ranks) for host in read(text, None)] == hosts


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (",", "no host is named"),
        ("a:2222", "for a port write ssh://a:2222"),
        ("a:0", "must be from 1 to 1024, not '0'"),
        ("-oProxyCommand=x", "must be a name"),
        ("a;reboot", "must be a name"),
        ("node[1-3]", "must be a name"),
        ("missing.toml", "cannot read this host file"),
        (",".join(f"n{i}" for i in range(999)), "at most 128 hosts"),
    ],
)
def test_bad_lists(text, cause):
    with pytest.raises(UsageError, match=re.escape(cause)):
        read(text, None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a\nb slot=2", "line 2: 'slot' is no key of a host; did you mean slots?"),
        (b"a b", "line 1: write one host a line"),
        (b"a python='x", "a quote is not closed"),
        (b"a devices=gpu0", "a device of a must be one of"),
        (b"a python=x\na python=y", "named twice"),
        (b"a user=me", "put it in the name"),
        (b"# nothing", "no host is named"),
        ("a".encode("utf-16"), "UTF-8"),
        (b"a\n" * (1 << 20), "at most 1 MiB"),
        (b"[[hosts]]\nname = a", "this is not TOML"),
        (b"[[hosts]]\nranks = 2", "host 1: it needs a name"),
        (b"[[hosts]]\nname = 'a'\nranks = true", "must be from 1 to"),
        (b"[[hosts]]\nname = 'a'\nenv = 'X=1'", "env must be a TOML table"),
        (b"[hosts.a.lab]\nranks = 1", "put that name in quotes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(tmp_path, content, cause):
    (path := tmp_path / "hosts").write_bytes(content)
    with pytest.raises(UsageError, match=f"^{path}: .*{re.escape(cause)}"):
        read(None, path)


def test_a_flag_that_is_given_again_adds_hosts():
    assert read(["a:2", "b,c"], None) == read("a:2,b,c", None)


def test_other_mpis_words(tmp_path):
    (path := tmp_path / "hosts").write_text("a cpu=2 ifhn=10.0.0.1")
    (host,) = read(None, path)
    assert (host.ranks, host.address) == (2, "10.0.0.1")
