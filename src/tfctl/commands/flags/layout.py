"""The flags that say how a file divides into records."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from tfctl.commands.flags.choices import Encoding, Endian, Preset, choice
from tfctl.commands.parsing import option
from tfctl.files.compression import GZIP, ZLIB
from tfctl.notation import parse_size

if TYPE_CHECKING:
    from tfctl.records.layout import LayoutRequest

LAYOUT = "Record layout"
_READER_ENCODINGS = {Encoding.AUTO: None, Encoding.NONE: "", Encoding.GZIP: GZIP, Encoding.ZLIB: ZLIB}


@dataclass
class LayoutFlags:
    record_bytes: Annotated[str | None, option("--record-bytes", "SIZE", "Bytes in a record.", LAYOUT)] = None
    header_bytes: Annotated[
        str | None, option("--header-bytes", "SIZE", "Bytes to skip at the start of each file.", LAYOUT)
    ] = None
    footer_bytes: Annotated[
        str | None, option("--footer-bytes", "SIZE", "Bytes to skip at the end of each file.", LAYOUT)
    ] = None
    hop_bytes: Annotated[
        str | None, option("--hop-bytes", "SIZE", "Bytes from one record's start to the next one's.", LAYOUT)
    ] = None
    encoding: Annotated[
        str,
        choice(
            "--encoding",
            Encoding,
            "NAME",
            "How the file is compressed: none, gzip, zlib, or auto to detect it.",
            LAYOUT,
        ),
    ] = "auto"
    field: Annotated[
        list[str] | None,
        option(
            "--field",
            "NAME:DTYPE[:SHAPE]",
            "One part of a record, in the stored order; the name _ is padding. Of a TFRecord, how to decode a "
            "feature; NAME:tensor reads a serialized tensor.",
            LAYOUT,
        ),
    ] = None
    endian: Annotated[
        str | None, choice("--endian", Endian, "little|big", "The fields' byte order. Default: little.", LAYOUT)
    ] = None
    preset: Annotated[
        str | None,
        choice(
            "--preset",
            Preset,
            "NAME",
            "A known layout: cifar10, cifar100, idx, wav or npy. The last three are recognised without this flag.",
            LAYOUT,
        ),
    ] = None

    def request(self) -> "LayoutRequest":
        from tfctl.records.layout import LayoutRequest, parse_field

        sizes = {}
        for name in ("record_bytes", "header_bytes", "footer_bytes", "hop_bytes"):
            if (text := getattr(self, name)) is not None:
                sizes[name] = parse_size(text, "--" + name.replace("_", "-"))
        encoding = Encoding.parse(self.encoding or "none", "--encoding")  # TensorFlow's own word for none is ""
        return LayoutRequest(
            sizes=sizes,
            encoding=_READER_ENCODINGS[encoding],
            big_endian=None if self.endian is None else Endian.parse(self.endian, "--endian") is Endian.BIG,
            preset=None if self.preset is None else Preset.parse(self.preset, "--preset").value,
            fields=tuple(parse_field(text) for text in self.field or ()),
        )
