"""What a check has found."""

import textwrap
from typing import Literal

from msgspec import Struct

# Only "fail" stops a job on the ringway backend. "warn" costs one feature, or speed.
Status = Literal["ok", "warn", "fail"]


class Finding(Struct):
    check: str
    status: Status
    text: str
    cure: str | None = None
    where: str = ""  # A host, or two.
    figures: dict[str, float] = {}

    def __str__(self) -> str:
        head = f"  {self.status:<5} {self.check:<12} "
        text = "\n".join(filter(None, (self.text, self.cure)))
        return head + textwrap.indent(text, " " * len(head)).lstrip()
