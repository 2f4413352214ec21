"""Gradient compression."""

from ringway._core.errors import UsageError
from ringway._core.methods import Method
from ringway._train.codecs.blocks import Int8, Sign
from ringway._train.codecs.compressor import Compressor, Scheme
from ringway._train.codecs.contract import Codec
from ringway._train.codecs.exchange import Exchange
from ringway._train.codecs.halves import BFloat16, Float16
from ringway._train.codecs.powersgd import PowerSgd
from ringway._train.codecs.topk import TopK


def make(method: Method) -> Codec:
    """A codec with no memory yet, for what `methods.compression` has parsed."""
    return Compressor(str(method), _scheme(method))


def _scheme(method: Method) -> Scheme:
    match method:
        case ("bf16", None):
            return BFloat16()
        case ("fp16", None):
            return Float16()
        case ("int8", None):
            return Exchange(Int8, feedback=False)
        case ("sign", None):
            return Exchange(Sign, feedback=True)
        case ("topk", float() | int() as share):
            return Exchange(lambda parts, chunks: TopK(parts, chunks, share), feedback=True)
        case ("powersgd", int() as rank):
            return PowerSgd(rank)
    raise UsageError(f"there is no codec {method}")
