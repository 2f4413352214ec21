"""What `--copy` sends, and what it leaves alone."""

import os
import time
from pathlib import Path

import pytest

from ringway._core.errors import UsageError
from ringway._launch.lab import code, folders, outfit
from ringway._launch.lab.mirror import Mirror


def write(folder, files):
    for name, text in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def contents(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "host"))
    write(folder := tmp_path / "project", {"train.py": "import model", "model.py": "1"})
    monkeypatch.chdir(folder)
    return folder


def copy(*target):
    """The copy's root, and what was sent."""
    packed = folders.pack(target or ["train.py"])
    mirror = Mirror(packed.offer)
    wanted = mirror.compare()
    for piece in packed.pieces(wanted.paths):
        mirror.take(piece)
    mirror.close()
    return Path(wanted.root), sorted(map(os.fsdecode, wanted.paths))


def test_what_travels(project):
    left = ["venv/pyvenv.cfg", ".git/HEAD", "a/__pycache__/x.pyc", "runs/1/log", "big.pt"]
    sent = ["data/it's here.csv", "keep.pt", ".env", os.fsdecode(b"\xff.txt")]
    write(project, dict.fromkeys([*left, *sent], ""))
    (project / ".gitignore").write_bytes(b"\xef\xbb\xbfruns/\r\n*.pt\r\nmodel.py\r\n")
    (project / ".ringwayignore").write_text("!keep.pt")
    (project / "shared").symlink_to("/mnt/shared")
    (project / "tmp").symlink_to("/tmp")
    os.mkfifo(project / "pipe")
    root, paths = copy()
    assert paths == sorted([*sent, ".gitignore", ".ringwayignore", "train.py", "model.py"])
    assert [(root / name).readlink() for name in ("shared", "tmp")] == [
        Path("/mnt/shared"),
        Path("/tmp"),
    ]


def test_only_changes_travel_and_a_jobs_own_files_are_never_lost(project):
    write(project, {"old.txt": "a", "weights": "start", "log": "a", "both": "a"})
    root, _ = copy()
    write(root, {"checkpoint": "job", "weights": "trained", "log": "job", "both": "job"})
    assert copy()[1] == []

    (project / "old.txt").unlink()
    (project / "log").unlink()
    write(project, {"both": "newer"})
    (root / "model.py").write_text("2")
    assert copy() == (root, ["both", "model.py"])
    found = {name.partition("-")[0]: text for name, text in contents(root).items()}
    assert found == {
        "train.py": "import model",
        "model.py": "1",
        "model.py.replaced": "2",
        "checkpoint": "job",
        "weights": "trained",
        "log": "job",
        "both": "newer",
        "both.replaced": "job",
    }


def test_a_file_may_become_a_folder_and_back(project):
    write(project, {"thing": "file"})
    copy()
    (project / "thing").unlink()
    write(project, {"thing/inner": "x"})
    assert contents(copy()[0])["thing/inner"] == "x"
    (project / "thing/inner").unlink()
    (project / "thing").rmdir()
    write(project, {"thing": "again"})
    assert contents(copy()[0])["thing"] == "again"


@pytest.mark.parametrize("relative", [False, True])
def test_a_linked_package_travels_as_a_folder_and_its_original_is_never_touched(project, relative):
    files = {"__init__.py": "", "net.py": "1", "vocabulary.txt": "a"}
    write(library := project.parent / "library", files)
    (library / "again").symlink_to(".")
    (project / "pkg").symlink_to("../library" if relative else library)
    before = {name: (library / name).stat() for name in files}
    for source in ("", "import pkg.net", "import pkg", ""):
        write(project, {"train.py": source})
        root, _ = copy()
        assert (root / "pkg").is_symlink() == (not source)
        assert not source or contents(root / "pkg") == files
        assert {name: (library / name).stat().st_ino for name in files} == {
            name: facts.st_ino for name, facts in before.items()
        }


def test_nothing_is_changed_through_a_link_that_was_made_on_the_host(project):
    write(project, {"data/gone": "a", "data/changed": "a"})
    root, _ = copy()
    (root / "data").rename(elsewhere := project.parent / "large disk")
    (root / "data").symlink_to(elsewhere)
    (project / "data/gone").unlink()
    write(project, {"data/changed": "newer"})
    copy()
    assert contents(elsewhere) == {"gone": "a", "changed": "a"}
    assert contents(root / "data") == {"changed": "newer"}


def test_an_empty_folder_is_there_for_the_jobs_results(project):
    (project / "runs/checkpoints").mkdir(parents=True)
    assert (copy()[0] / "runs/checkpoints").is_dir()


def test_two_jobs_or_two_hosts_with_one_disk_may_copy_at_once(project):
    (project / "shared").symlink_to("/mnt/shared")
    packed = folders.pack(["train.py"])
    mirrors = [Mirror(packed.offer) for _ in range(2)]
    wanted = [mirror.compare() for mirror in mirrors]
    for mirror, each in zip(mirrors, wanted, strict=True):
        for piece in packed.pieces(each.paths):
            mirror.take(piece)
        time.sleep(0.02)  # Files get their times from a coarse clock.
    for mirror in reversed(mirrors):
        mirror.close()
    write(project, {"model.py": "22"})
    assert sorted(path.name for path in copy()[0].iterdir()) == ["model.py", "shared", "train.py"]


@pytest.mark.parametrize(("limit", "value"), [("MOST_BYTES", 1000), ("MOST_FILES", 5)])
def test_a_folder_past_a_limit_is_refused_with_its_largest_part(project, monkeypatch, limit, value):
    monkeypatch.setattr(outfit, limit, value)
    write(project, {f"images/{number}": "x" * 200 for number in range(9)})
    with pytest.raises(UsageError, match=r"such as images, in a file \.ringwayignore"):
        folders.pack(["train.py"])


def test_the_code_of_a_job_is_what_it_imports_from_its_folder(project):
    used = {
        "pkg/__init__.py": "",
        "pkg/__main__.py": "import torch\nfrom . import a\ndef f():\n  from pkg.sub.b import x",
        "pkg/a.py": "import pkg, train",
        "pkg/sub/b.py": "from ..c import *",
        "pkg/c.py": "this is not Python",
    }
    write(project, used | {"pkg/unused.py": ""})
    assert sorted(code.digests(["-m", "pkg"])) == sorted(
        map(os.fsencode, [*used, "train.py", "model.py"])
    )


def test_a_job_finds_its_files_and_its_earlier_results(desk):
    write(desk.directory, {"src/data.bin": "x" * 5_000_000, "src/go.sh": "#!/bin/sh\n"})
    with (desk.directory / "src/go.sh").open("a") as file:
        file.write("echo run >> runs; echo $(wc -l < runs) $(wc -c < src/data.bin)")
    (desk.directory / "src/go.sh").chmod(0o755)
    for count in (1, 2):
        done = desk.run(
            "--hosts", "alpha,gamma", "--copy", "--no-python", desk.directory / "src/go.sh"
        )
        assert sorted(done.stdout.splitlines()) == [f"[{r}] {count} 5000000" for r in range(2)], (
            done
        )


def test_a_program_of_the_system_is_the_hosts_own_and_the_working_directory_travels(desk):
    write(desk.directory, {"go.sh": "echo ran"})
    done = desk.run("--hosts", "alpha", "--copy", "--no-python", "/bin/sh", "go.sh")
    assert done.stdout == "[0] ran\n", done.stderr


def test_a_change_under_a_running_job_is_named(desk):
    write(desk.directory, {"jobs/go.py": "print('A', flush=True); input()", "jobs/rate": "1"})
    running = desk.start("--hosts", "alpha", "--copy", "jobs/go.py")
    assert running.stdout.readline().endswith("A\n")
    write(desk.directory, {"jobs/rate": "22", "jobs/new": ""})
    said = desk.run("--hosts", "alpha", "--copy", "jobs/go.py", input="\n").stderr
    assert "now sees the new jobs/rate if" in said and "only jobs was copied" in said
    assert "another job" not in desk.finish(running, "\n").stderr
