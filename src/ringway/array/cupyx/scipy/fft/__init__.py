"""`scipy.fft` on a device. This module is also a backend for `scipy.fft.set_backend`."""

from ringway.array._namespace import publish
from ringway.array.cupyx.scipy.fft import _backend
from ringway.array.cupyx.scipy.fft._fourier import (
    fft,
    fft2,
    fftn,
    hfft,
    hfft2,
    hfftn,
    ifft,
    ifft2,
    ifftn,
    ihfft,
    ihfft2,
    ihfftn,
    irfft,
    irfft2,
    irfftn,
    next_fast_len,
    rfft,
    rfft2,
    rfftn,
)
from ringway.array.cupyx.scipy.fft._real import dct, dctn, dst, dstn, idct, idctn, idst, idstn
from ringway.array.fft import fftfreq, fftshift, ifftshift, rfftfreq

__all__ = [
    "dct",
    "dctn",
    "dst",
    "dstn",
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "idct",
    "idctn",
    "idst",
    "idstn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "next_fast_len",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

__ua_domain__, __ua_convert__, __ua_function__ = _backend.DOMAIN, _backend.convert, _backend.call

publish(__name__)
