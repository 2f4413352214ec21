"""The flag that the commands which write or read records share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Results = Annotated[
    Path | None,
    Option(
        "--results",
        metavar="DIR",
        help="The folder of records.",
        show_default="RINGWAY_RESULTS, or ~/.local/share/ringway/results",
    ),
]
