"""What `ndarray.flags` gives."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Flags:
    c_contiguous: bool
    f_contiguous: bool
    owndata: bool

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    @property
    def forc(self) -> bool:
        return self.f_contiguous or self.c_contiguous

    def __getitem__(self, name: str) -> bool:
        flag = {"C": "c_contiguous", "F": "f_contiguous"}.get(name.upper(), name.lower())
        if flag not in ("c_contiguous", "f_contiguous", "owndata", "fnc", "forc"):
            raise KeyError(f"an array on a device has no flag {name}")
        return bool(getattr(self, flag))
