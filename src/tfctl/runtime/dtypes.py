"""TensorFlow's dtypes under NumPy's names. Elsewhere a dtype is just its name."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

from tfctl.findings import usage
from tfctl.notation import did_you_mean

if TYPE_CHECKING:
    import numpy as np

# In the order of the DataType enum, from 1, with the bytes that an element takes. A string's 24 is its header.
_SIZES = {
    "float32": 4, "float64": 8, "int32": 4, "uint8": 1, "int16": 2, "int8": 1, "string": 24, "complex64": 8,
    "int64": 8, "bool": 1, "qint8": 1, "quint8": 1, "qint32": 4, "bfloat16": 2, "qint16": 2, "quint16": 2,
    "uint16": 2, "complex128": 16, "float16": 2, "resource": 0, "variant": 0, "uint32": 4, "uint64": 8,
    "float8_e5m2": 1, "float8_e4m3fn": 1, "float8_e4m3fnuz": 1, "float8_e4m3b11fnuz": 1, "float8_e5m2fnuz": 1,
    "int4": 1, "uint4": 1, "int2": 1, "uint2": 1, "float4_e2m1fn": 1,
}  # fmt: skip
_NAMES = dict(enumerate(_SIZES, 1))
_CODES = {name: number for number, name in _NAMES.items()}
_ALIASES = {"float": "float32", "double": "float64", "half": "float16", "str": "string", "bytes": "string"}
_REF = 100
#: The dtype of a complex number's two parts.
COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}
OPAQUE = ("resource", "variant")
#: The dtypes that ordinary kernels such as Cast and Fill all accept.
PLAIN = tuple(name for name in list(_SIZES)[:23] if name not in OPAQUE and not name.startswith("q"))


def name(number: int) -> str:
    """The name of a DataType value. A reference type has the name of what it refers to."""
    return _NAMES.get(number % _REF if number > 0 else 0, "invalid")


def is_ref(number: int) -> bool:
    return number > _REF


def reference_to(number: int) -> int:
    return number + _REF if number else 0


def code(dtype: str) -> Any:
    return _CODES.get(dtype, 0)


def size(dtype: str) -> int:
    return _SIZES.get(dtype, 0)


def is_float(dtype: str) -> bool:
    return "float" in dtype


def unalias(word: str) -> str:
    """NumPy's name for what TensorFlow's messages and people call float, double or half."""
    return _ALIASES.get(word, word)


def parse(text: str, what: str, allowed: tuple[str, ...] = tuple(_SIZES)) -> str:
    word = text.strip().lower().removeprefix("dt_").removeprefix("tf.")
    word = unalias(word)
    if word not in allowed:
        raise usage(f"{what}: '{text}' is not a dtype that it takes", did_you_mean(word, allowed), what)
    return word


def to_numpy(dtype: str) -> np.dtype[Any]:
    import numpy as np

    if dtype == "string" or dtype in OPAQUE:
        return np.dtype(object)
    if dtype in PLAIN and dtype != "bfloat16":
        return np.dtype(dtype)
    if dtype.startswith("q"):
        return np.dtype(dtype[1:])
    import ml_dtypes

    if not hasattr(ml_dtypes, dtype):
        raise usage(f"tensors of dtype {dtype} cannot be read or made here", "A newer ml-dtypes package may know it.")
    scalar_type: type[np.generic] = getattr(ml_dtypes, dtype)
    return np.dtype(scalar_type)


def from_numpy(dtype: np.dtype[Any]) -> str:
    """The TensorFlow dtype that holds such an array, or "" if there is none."""
    if dtype.kind in "OSU":
        return "string"
    return dtype.name if dtype.name in _SIZES else ""


def changed_by_cast(array: Any, target: str) -> Any:
    """For each number, whether a cast would change it. A fraction may be rounded to a narrower float."""
    import numpy as np

    wanted = to_numpy(target)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a lost imaginary part
        cast = array.astype(wanted)
        if may_round(from_numpy(array.dtype), target):
            return np.isfinite(array) & ~np.isfinite(cast)
        return (cast.astype(array.dtype) != array) | ((cast.real.astype(np.float64) < 0) != (array.real < 0))


def may_round(source: str, target: str) -> bool:
    if target.startswith("complex"):
        return is_float(source) or source.startswith("complex")
    return is_float(source) and is_float(target)


def always_fits(source: str, target: str) -> bool:
    """NumPy calls int64 to float64 safe, which it is not."""
    import numpy as np

    return bool(np.can_cast(to_numpy(source), to_numpy(target))) and not ("int64" in source and "int" not in target)
