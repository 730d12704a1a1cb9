"""From the text of a flag to its value. The annotation of the flag's field chooses the parser.

A parser imports its type when it is called, so that a command loads only what its own flags need.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tfctl.files.ledger import Ledger
from tfctl.findings import usage
from tfctl.flags import Flag
from tfctl.notation import (
    Assignment,
    Value,
    check_new_name,
    did_you_mean,
    parse_full_shape,
    parse_integer,
    parse_shape,
    parse_size,
    split_assignment,
)

if TYPE_CHECKING:
    from tfctl.buffers.spec import ItemTensor
    from tfctl.checkpoints.options import Partition
    from tfctl.converting.options import NamedTensor
    from tfctl.execution.feeds.normalization import Normalization
    from tfctl.importing.options import InputMapping
    from tfctl.records.layout import Field
    from tfctl.runtime.graph import TensorSpec


def _seconds(value: float, flag: str) -> float:
    if not 0 < value <= 1e9:
        raise usage(f"{flag} must be above 0, up to 1e9, not {value:g}", "", flag)
    return value


def _milliseconds(value: float, flag: str) -> float:
    if not 0 <= value <= 1e9:
        raise usage(f"{flag} must be 0 or more, up to 1e9, not {value:g}", "", flag)
    return value / 1000


def _assignment(text: str, flag: str) -> Assignment:
    name, value = split_assignment(text, flag, "NAME=VALUE")
    return Assignment(name, Value.parse(value, name))


def _normalization(text: str, flag: str) -> Normalization:
    """MEAN,STD, where either may be a list with colons. A plain list of numbers is the means, then the STDs."""
    from tfctl.execution.feeds.normalization import EXAMPLES, Normalization

    try:
        groups = [tuple(float(number) for number in part.split(":")) for part in text.split(",")]
    except ValueError:
        groups = []
    if len(groups) == 2:
        return Normalization.of(*groups)
    if not groups or len(groups) % 2 or any(len(group) > 1 for group in groups):
        raise usage(f"{flag} wants MEAN,STD, not '{text}'", EXAMPLES, flag)
    numbers = tuple(group[0] for group in groups)
    return Normalization.of(numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :])


def _tensor_name(text: str, flag: str) -> str:
    if not re.fullmatch(
        r"(?s)\^[^:]+|(?!\^)[^:]+(:[0-9]{1,9})?", text.strip()
    ):  # a negative index would crash TensorFlow
        raise usage(f"{flag}: '{text}' is not a tensor name", "Write x, or x:N with N from 0.", flag)
    return text.strip()


def _return_tensor(text: str, flag: str) -> str:
    if _tensor_name(text, flag).startswith("^"):
        raise usage(f"{flag} takes tensors, not control inputs", "Use --return-node for a node.", flag)
    return text


def _input_mapping(text: str, flag: str) -> InputMapping:
    from tfctl.importing.options import InputMapping

    source, target = split_assignment(text, flag, "SRC=DST")
    if _tensor_name(source, flag).startswith("^") != target.strip().startswith("^"):
        raise usage(f"{flag}: '{text}' mixes a control input with a tensor", "Write a=b, or ^a=^b.", flag)
    if target.startswith("@"):
        return InputMapping(source, file=target[1:])
    return InputMapping(source, target=_tensor_name(target, flag))


def _named_tensor(text: str, flag: str) -> NamedTensor:
    from tfctl.converting.options import NamedTensor

    name, tensor = split_assignment(text, flag, "TENSOR or NAME=TENSOR") if "=" in text else (None, text)
    return NamedTensor(tensor.strip(), name)


def _placeholder(text: str, flag: str) -> TensorSpec:
    from tfctl.runtime import dtypes
    from tfctl.runtime.graph import TensorSpec

    name, *rest = re.sub(r"^([^:]*):0:", r"\1:", text).split(":")
    if len(rest) not in (1, 2):
        raise usage(f"{flag} wants NAME:DTYPE[:SHAPE], not '{text}'", "For example: images:float32:?x784", flag)
    shape = parse_shape(rest[1], flag) if len(rest) == 2 else None
    return TensorSpec(check_new_name(name, flag), dtypes.parse(rest[0], flag), shape)


def _field(text: str, flag: str) -> Field:
    from tfctl.records.layout import TENSOR, Field
    from tfctl.runtime import dtypes

    name, *rest = (part.strip() for part in text.split(":"))
    if not name or len(rest) not in (1, 2):
        raise usage(f"{flag} wants NAME:DTYPE[:SHAPE], not '{text}'", "For example: image:uint8:3x32x32", flag)
    if rest == [TENSOR]:
        return Field(name=name, dtype=TENSOR)
    dtype = dtypes.parse(rest[0], flag, (*dtypes.PLAIN, "int24"))
    if rest[0].lower() == "bytes":  # elsewhere only another word for string
        dtype = "bytes"
    shape = parse_full_shape(rest[1], flag) if len(rest) == 2 else ()
    parsed = Field(name=name, dtype=dtype, shape=shape)
    if 0 in shape or not (shape or parsed.is_numeric):
        raise usage(f"{flag}: '{text}' takes no bytes", "A string needs its width, as in name:string:16.", flag)
    return parsed


def _item_tensor(text: str, flag: str) -> ItemTensor:
    from tfctl.buffers.spec import ItemTensor
    from tfctl.runtime import dtypes

    dtype, _, shape = text.partition(":")
    return ItemTensor(dtypes.parse(dtype, flag, dtypes.PLAIN), parse_shape(shape, flag))


def _step(text: str, flag: str) -> object:
    from tfctl.records.steps.step import parse_step

    return parse_step(text, flag)


def _area(text: str, flag: str) -> object:
    from tfctl.staging.areas import parse_area

    return parse_area(text, flag)


def _shard(text: str, flag: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,18})\s*/\s*([0-9]{1,18})\s*", text)
    if not match or int(match[1]) >= int(match[2]):
        raise usage(f"{flag} wants I/N with I from 0 to N-1, not '{text}'", "The first of four is 0/4.", flag)
    return int(match[1]), int(match[2])


def _integers(text: str, flag: str) -> list[int]:
    return [parse_integer(word, flag) for word in text.removesuffix(",").split(",")]


def _key_order(text: str, flag: str) -> str | list[int]:
    if (word := text.strip().lower()) in ("ascending", "descending", "shuffled"):
        return word
    if word[:1].isalpha():
        raise usage(f"{flag}: '{text}' is not ascending, descending, shuffled or a list such as 3,1,2", "", flag)
    return _integers(text, flag)


def _capacities(text: str, flag: str) -> list[int]:
    if min(capacities := _integers(text, flag)) < 0:
        raise usage(f"{flag}: a capacity cannot be negative", "0 means unbounded.", flag)
    return list(dict.fromkeys(capacities))


def _rename(text: str, flag: str) -> tuple[str, str]:
    old, equals, new = text.partition("=")
    if not equals:
        hint = "For example: old/=new/, or =tower/ to put a scope before every name."
        raise usage(f"{flag} wants OLD=NEW, not '{text}'", hint, flag)
    return old, new


def _partition(text: str, flag: str) -> Partition:
    from tfctl.checkpoints.options import Partition

    if not (match := re.fullmatch(r"(.+)=([0-9]{1,9})(?:@(-?[0-9]{1,9}))?", text, re.DOTALL)):
        raise usage(f"{flag} wants NAME=PARTS[@AXIS], not '{text}'", "For example: emb=4, or emb=2@1", flag)
    return Partition(match[1], int(match[2]), None if match[3] is None else int(match[3]))


PARSERS: dict[str, Callable[[Any, str], object]] = {
    "AreaChoice": _area,
    "Assignment": _assignment,
    "Capacities": _capacities,
    "Field": _field,
    "InputMapping": _input_mapping,
    "ItemTensor": _item_tensor,
    "KeyOrder": _key_order,
    "Milliseconds": _milliseconds,
    "NamedTensor": _named_tensor,
    "Normalization": _normalization,
    "Partition": _partition,
    "Rename": _rename,
    "ReturnTensor": _return_tensor,
    "Seconds": _seconds,
    "Shard": _shard,
    "Size": parse_size,
    "Step": _step,
    "TensorSpec": _placeholder,
}
#: What Typer itself makes of the text. Any other flag reaches its parser as text.
_RAW_TYPES = {"bool": bool, "int": int, "float": float, "Milliseconds": float, "Seconds": float}
#: One flag may hold several of these, with commas between them.
_LISTED = ("ListedName", "NamedTensor", "Partition", "Rename", "ReturnTensor")
#: What shows that several of these were joined by commas, which a value or a file's name may hold too.
_ONE_EACH = {
    "Assignment": r"^[^=]+=(ones|zeros|random|record)([:.][^,]*)?,[\w/:.]+=",
    "InputMapping": r"^[^=]+=[^@][^,]*,.+=",
    "TensorSpec": r",[\w/.]+:",
}


def is_repeated(annotation: object) -> bool:
    return str(annotation).startswith("Sequence[")


def _type_name(annotation: object) -> str:
    return str(annotation).removeprefix("Sequence[").removesuffix("]").removesuffix(" | None")


def is_listed(annotation: object) -> bool:
    return _type_name(annotation) in _LISTED


def raw_type(annotation: object, flag: Flag) -> Any:
    if is_repeated(annotation):
        return list[str] | None
    return (str if flag.choices else _RAW_TYPES.get(_type_name(annotation), str)) | None


def _choice(text: str, flag: Flag) -> object:
    """Letter case, - and _ do not count."""
    words = {re.sub("[-_]", "", word): word for word in (*flag.choices, *flag.aliases)}
    if (word := words.get(re.sub("[-_]", "", text.lower()))) is None:
        name, offered = flag.names[0], [word for word in flag.choices if not word.endswith(".gz")]
        raise usage(f"{name}: '{text}' is not one of {', '.join(offered)}", did_you_mean(text, offered), name)
    return flag.choices[flag.aliases.get(word, word)]


def to_value(typed: Any, annotation: object, flag: Flag, files: Ledger) -> object:
    """A file that a value names with @ is counted among the command's inputs."""
    if flag.choices:
        return _choice(typed, flag)
    kind, texts = _type_name(annotation), typed if is_repeated(annotation) else [typed]
    if kind in _ONE_EACH and (joined := [text for text in texts if re.search(_ONE_EACH[kind], text)]):
        raise usage(f"{flag.names[0]} takes one value, not '{joined[0]}'", "Repeat the flag for each.", flag.names[0])
    if is_listed(annotation):
        if not all(text.strip(", ") for text in texts):
            raise usage(f"{flag.names[0]} is given no name", "", flag.names[0])
        texts = [name.strip() for text in texts for name in text.split(",") if name.strip()]
    values: list[Any] = [PARSERS[kind](text, flag.names[0]) for text in texts] if kind in PARSERS else texts
    files.reads(each.value.file for each in values if isinstance(each, Assignment) and each.value.file is not None)
    return tuple(values) if is_repeated(annotation) else values[0]
