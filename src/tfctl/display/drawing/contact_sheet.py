"""A grid of the first records' images, each with its caption."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tfctl.display.console import show_values
from tfctl.files.outputs import FileOutput
from tfctl.files.suffixes import picture_format
from tfctl.findings import printable, usage
from tfctl.runtime.tensor_report import to_lists

if TYPE_CHECKING:
    from tfctl.files.npy import Array
    from tfctl.records.sample import Sample

_TILE, _GAP, _CAPTION = 96, 10, 18
_TILES_A_ROW = 8
_ENCODED_FORMATS = ("JPEG", "PNG", "GIF", "WEBP")


def _to_bytes(images: Array) -> Array:
    import numpy as np

    if images.dtype == np.uint8 and images.max(initial=0) > 31:
        return images
    with np.errstate(all="ignore"):
        values = np.abs(images) if images.dtype.kind == "c" else images.astype(np.float64)
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
        scaled: Array = np.nan_to_num((values - low) / ((high - low) or 1.0), posinf=1.0, neginf=0.0)
        return (scaled * 255).round().astype(np.uint8)


def _tile(image: Any) -> Any:
    """A large image shrinks."""
    from PIL import Image

    scale = min(1, 2 * _TILE / max(image.size))
    return image.convert("RGB").resize([max(1, round(side * scale)) for side in image.size], Image.Resampling.LANCZOS)


def _enlarged(tiles: list[Any]) -> list[Any]:
    """Small images grow by a whole factor, the same for all, so that their sizes can be compared."""
    from PIL import Image

    longest_side = max((max(tile.size) for tile in tiles if tile), default=_TILE)
    scale = max(1, round(_TILE / longest_side))
    return [tile and tile.resize([side * scale for side in tile.size], Image.Resampling.NEAREST) for tile in tiles]


def _decoded_tile(data: bytes) -> Any:
    """None if the image file is damaged, or too large to decode safely."""
    import numpy as np
    from PIL import Image

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(io.BytesIO(data), formats=_ENCODED_FORMATS) as image:
                image.draft(None, (2 * _TILE, 2 * _TILE))
                if image.mode.startswith("I"):  # converting 16 bits would clip them
                    return _tile(Image.fromarray(_to_bytes(np.asarray(image))))
                return _tile(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None


def tiles_of(pictures: list[Array | bytes | None]) -> list[Any]:
    import numpy as np
    from PIL import Image

    arrays = [picture.reshape(-1) for picture in pictures if isinstance(picture, np.ndarray)]
    pixels = _to_bytes(np.concatenate(arrays)) if arrays else np.empty(0)  # together, so that they share one scale
    tiles = []
    for picture in pictures:
        if isinstance(picture, np.ndarray):
            own, pixels = pixels[: picture.size], pixels[picture.size :]
            tiles.append(_tile(Image.fromarray(own.reshape(picture.shape))))
        else:
            tiles.append(_decoded_tile(picture) if picture else None)
    return _enlarged(tiles)


def _caption(name: str, value: Array | None, fits: Callable[[str], bool]) -> str:
    """The name gives way before the value does."""
    if value is None or not value.size:
        return ""
    text = printable(show_values(to_lists(value.reshape(-1)[:3]), value.size, 3)[:60])
    if fits(named := printable(f"{name.rpartition('/')[2]} {text}")):
        return named
    while not fits(text):
        text = text.removesuffix("...")[:-1] + "..."
    return text


def save_contact_sheet(sample: Sample, title: str, output: FileOutput) -> None:
    from PIL import Image, ImageDraw, ImageFont

    if output.suffix == ".svg":
        raise usage("a contact sheet cannot be saved as .svg", "Use .png.", output.path)
    tiles, captions = tiles_of(sample.pictures()), sample.captions()
    tile_width = max([_TILE, *(tile.width for tile in tiles if tile)])
    tile_height = max((tile.height for tile in tiles if tile), default=_TILE)
    cell_width = tile_width + _GAP
    cell_height = tile_height + _CAPTION * (1 + len(captions)) + _GAP
    rows = math.ceil(len(tiles) / _TILES_A_ROW)

    sheet = Image.new("RGB", (_TILES_A_ROW * cell_width + _GAP, rows * cell_height + 2 * _CAPTION), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    draw.text((_GAP, _GAP), printable(f"{title}: {sample.extent}"), "black", font)

    def fits(text: str) -> bool:
        return font.getlength(text) <= tile_width

    for place, tile in enumerate(tiles):
        row, column = divmod(place, _TILES_A_ROW)
        x, y = _GAP + column * cell_width, 2 * _CAPTION + row * cell_height
        if tile:
            sheet.paste(tile, (x, y + tile_height - tile.height))
        else:
            draw.rectangle((x, y, x + tile_width - 1, y + tile_height - 1), "#eeeeee")
            draw.text((x + tile_width // 2, y + tile_height // 2), "no picture", "#666666", font, anchor="mm")
        lines = [_caption(name, values[place], fits) for name, values in captions.items()]
        draw.multiline_text((x, y + tile_height + 2), "\n".join([f"#{sample.numbers[place]}", *lines]), "#333333", font)
    picture = io.BytesIO()
    sheet.save(picture, picture_format(output.path))
    output.write(picture.getvalue())
