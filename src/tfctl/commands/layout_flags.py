"""The flags that say how a file divides into records."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from tfctl.commands.parsing import option
from tfctl.notation import parse_size

if TYPE_CHECKING:
    from tfctl.records.layout import LayoutRequest

LAYOUT = "Record layout"


@dataclass
class LayoutFlags:
    record_bytes: Annotated[str | None, option("--record-bytes", "SIZE", "Bytes in a record.", LAYOUT)] = None
    header_bytes: Annotated[
        str | None, option("--header-bytes", "SIZE", "Bytes to skip at the start of each file.", LAYOUT)
    ] = None
    footer_bytes: Annotated[
        str | None, option("--footer-bytes", "SIZE", "Bytes to leave at the end of each file.", LAYOUT)
    ] = None
    hop_bytes: Annotated[
        str | None, option("--hop-bytes", "SIZE", "Bytes from one record's start to the next one's.", LAYOUT)
    ] = None
    encoding: Annotated[str, option("--encoding", "NAME", "auto (by content), none, gzip or zlib.", LAYOUT)] = "auto"
    field: Annotated[
        list[str] | None,
        option(
            "--field", "NAME:DTYPE[:SHAPE]", "A typed part of the record, in byte order; the name _ is padding.", LAYOUT
        ),
    ] = None
    endian: Annotated[
        str | None, option("--endian", "little|big", "The fields' byte order. Default: little.", LAYOUT)
    ] = None
    preset: Annotated[
        str | None,
        option(
            "--preset", "NAME", "cifar10, cifar100, idx, wav or npy. The last three are recognised unaided.", LAYOUT
        ),
    ] = None

    def request(self) -> "LayoutRequest":
        from tfctl.records.layout import LayoutRequest

        names = ("record_bytes", "header_bytes", "footer_bytes", "hop_bytes")
        sizes = {
            n: parse_size(text, "--" + n.replace("_", "-")) for n in names if (text := getattr(self, n)) is not None
        }
        return LayoutRequest.parse(sizes, self.encoding, self.field or (), self.endian, self.preset)
