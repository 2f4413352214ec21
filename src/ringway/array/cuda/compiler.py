"""What a kernel that cannot be translated or compiled raises."""

from ringway._drivers.contract import CompileError as CompileException
from ringway.array._namespace import publish

__all__ = ["CompileException"]

publish(__name__)
