"""A report as one HTML page, which loads nothing and runs no script."""

import re
from datetime import UTC, datetime
from functools import cache

import jinja2

import ringway
from ringway._bench.report import flags, words
from ringway._bench.report.document import Report


@cache
def environment(*packages: str) -> jinja2.Environment:
    """With the templates of some packages, and ours. All that they insert is escaped."""
    made = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(p) for p in (*packages, __package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.globals |= {"meanings": flags.MEANINGS, "version": ringway.__version__}
    return made


def encoded(text: str) -> bytes:
    """A file's name may be any bytes, and a record's any characters."""
    return re.sub("[\x00\ud800-\udfff]", "\ufffd", text).encode()


def render(report: Report) -> bytes:
    template = environment().get_template("report.html")
    return encoded(template.render(report=report, made=words.moment(datetime.now(UTC))))
