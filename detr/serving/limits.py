"""How much a server takes on."""

from dataclasses import dataclass

from starlette.exceptions import HTTPException

from detr.errors import InputError
from detr.media.images import TooManyPixels, page_pixels

MOST_PASSES = 2000  # of the model for one request, over all its pages and tiles


@dataclass(frozen=True, kw_only=True)
class Limits:
    megabytes: float
    megapixels: float
    queue: int

    def __post_init__(self) -> None:
        flags = {"max-megabytes": self.megabytes, "max-megapixels": self.megapixels, "queue": self.queue}
        for flag, value in flags.items():
            if not value > 0:
                raise InputError(f"--{flag} is {value:g}. Give a number above 0.")

    def check_bytes(self, count: int) -> None:
        if count > self.megabytes * 1e6:
            raise HTTPException(
                413, f"The file has over {self.megabytes:g} MB. Send a smaller one, or raise --max-megabytes."
            )

    def check_picture(self, content: bytes) -> None:
        """By its header alone, so that a refusal need not wait its turn."""
        try:
            pages = page_pixels(content)
        except TooManyPixels as error:
            raise HTTPException(413, str(error)) from error
        check_passes(len(pages))
        if sum(pages) > self.megapixels * 1e6:
            raise HTTPException(
                413,
                f"The picture has {sum(pages) / 1e6:.3g} megapixels, and the limit is {self.megapixels:g}. "
                "Send a smaller one, or raise --max-megapixels.",
            )


def check_passes(count: int) -> None:
    if count > MOST_PASSES:
        raise HTTPException(
            413,
            f"The picture has {count:,} pages or tiles, and the limit is {MOST_PASSES:,}. "
            "Send fewer pages, or ask for larger tiles.",
        )
