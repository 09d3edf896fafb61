"""A frame with its objects, their trails, the lines and zones, and the counts so far."""

from PIL import Image, ImageDraw

from detr.media.drawing import colour_of, stroke_for, text_size_for
from detr.media.legend import draw_legend
from detr.media.lettering import font_for
from detr.media.styles import Style
from detr.structures.detections import Detections
from detr.tracking.counting import OBJECTS, Census

_PLACES = (255, 235, 60)


def draw_frame(
    found: Detections, census: Census, *, captions: bool, legend: bool, style: Style
) -> Image.Image:
    picture = found.draw(captions=captions, legend=False, style=style)
    pen, stroke, size = ImageDraw.Draw(picture, "RGBA"), stroke_for(picture), text_size_for(picture)
    assert found.tracks is not None
    for track, id in zip(found.tracks.tolist(), found.ids.tolist(), strict=True):
        if style != "blur":
            pen.line(list(census.followed[track].trail), (*colour_of(id), 170), max(1, stroke // 2))
    for place in census.places:
        points = [(x, y) for x, y in place.points.tolist()]
        pen.line([*points, points[0]], _PLACES, stroke, "curve")
        x, y = place.points.mean(0).clip(size, (picture.width - 4 * size, picture.height - size))
        font = font_for(place.name, size)
        pen.text((x + size / 3, y), place.name, _PLACES, font, "lm", stroke_width=1, stroke_fill="black")
    if legend and captions:
        counts, ids = census.counts(), dict(zip(found.classes.names, found.classes.ids, strict=True))
        by_class = [
            (colour_of(ids[name]), f"{name}: {count:,}") for name, count in counts.pop(OBJECTS).items()
        ]
        by_place = [(_PLACES, f"{event}: {own.total():,}") for event, own in counts.items()]
        draw_legend(picture, [*sorted(by_class, key=lambda line: line[1]), *by_place])
    return picture
