"""The built-in tasks' data: where it is, whether it is whole, and its formats."""

from ringway._bench.data.files import Contents, locate, read
from ringway._bench.data.sets import (
    CIFAR_10,
    FASHION_MNIST,
    MNIST,
    MULTI30K,
    PTB,
    WIKITEXT_2,
    DataSet,
    File,
)

__all__ = [
    "CIFAR_10",
    "FASHION_MNIST",
    "MNIST",
    "MULTI30K",
    "PTB",
    "WIKITEXT_2",
    "Contents",
    "DataSet",
    "File",
    "locate",
    "read",
]
