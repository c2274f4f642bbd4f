"""The stylesheet, the script and the icon."""

from zlib import crc32

from msgspec import Struct

from assay.reports.html.environment import STATIC, stylesheet


class Asset(Struct, frozen=True):
    media_type: str
    content: bytes

    @property
    def version(self) -> str:
        return f"{crc32(self.content):08x}"


ASSETS = {
    "assay.css": Asset("text/css", stylesheet().encode()),
    "assay.js": Asset("text/javascript", (STATIC / "assay.js").read_bytes()),
    "icon.svg": Asset("image/svg+xml", (STATIC / "icon.svg").read_bytes()),
}
