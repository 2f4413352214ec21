"""The flags that name hosts, which several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

PANEL = "Several hosts, through ssh"

Hosts = Annotated[
    list[str] | None,
    Option(
        "--hosts",
        metavar="HOST,...",
        help="Names or ssh aliases. HOST:2 gives that one 2 ranks.",
        rich_help_panel=PANEL,
    ),
]
HostFile = Annotated[
    Path | None,
    Option(
        "--hostfile",
        "--host-file",
        metavar="FILE",
        help="TOML, or MPI's lines of `HOST slots=N`.",
        rich_help_panel=PANEL,
    ),
]
