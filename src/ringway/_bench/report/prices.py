"""What a run costs at an hourly price."""

import re
from typing import NamedTuple

from ringway._bench.report.words import figure
from ringway._core.errors import UsageError

_PRICE = re.compile(
    r"(?P<before>[$€£¥₹]|[A-Z]{3})?\s*(?P<amount>[0-9]{1,9}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})\s*"
    r"(?P<after>[$€£¥₹]|[A-Z]{3})?"
    r"(?:\s*/\s*(?P<per>worker|host))?(?:\s*[/-]\s*(?:h|hr|hour))?",
    re.I,
)


class Price(NamedTuple):
    """Of one worker or one host, for an hour."""

    amount: float
    currency: str
    per: str

    def cost(self, seconds: float, workers: int, hosts: int) -> float:
        return self.amount * (hosts if self.per == "host" else workers) * seconds / 3600

    def money(self, amount: float) -> str:
        return self._with_currency(f"{amount:,.2f}" if amount >= 1 else figure(amount))

    def __str__(self) -> str:
        exact = f"{self.amount:,.9f}".rstrip("0")
        cents = exact + "0" * (2 - len(exact.partition(".")[2]))
        return f"{self._with_currency(cents)} for each {self.per} and hour"

    def _with_currency(self, number: str) -> str:
        return f"{number} {self.currency}" if self.currency.isalpha() else self.currency + number


def parse(text: str | None) -> Price | None:
    if text is None:
        return None
    match = _PRICE.fullmatch(text.strip())
    if not match or not float(match["amount"]) or (match["before"] and match["after"]):
        shell = " (a shell drops $2 unless it is in single quotes)" * (not text.strip())
        raise UsageError(
            "--price must be that of one worker for an hour, such as 2.50 or 2.50EUR, or of one "
            f"host, such as 12/host; above 0, with a point and no comma; not {text!r}{shell}"
        )
    currency = (match["before"] or match["after"] or "").upper()
    return Price(float(match["amount"]), currency, (match["per"] or "worker").lower())
