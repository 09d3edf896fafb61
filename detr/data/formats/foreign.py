"""Formats that are recognised and not read, so that the refusal can say what to do."""

import re
from pathlib import Path

from detr.data.formats.layout import Listing, suffix_of
from detr.data.formats.text import peek
from detr.errors import InputError

_EXPORT = "Export the labels as COCO, YOLO or Pascal VOC."
_ARROW = "Load it with the datasets package, and give it to detr.train(..., train_data=dataset)."
_HEADER = "Add a first row that names the columns, such as filename,xmin,ymin,xmax,ymax,class."
_NUMBER = rb"-?\d+(\.\d+)?"
# The suffixes, a pattern for the file's start, the format, and the remedy.
_FORMATS = (
    (".tfrecord .tfrecords .record", rb"", "a TFRecord", _EXPORT),
    (".parquet .arrow", rb"", "an Arrow or Parquet table", _ARROW),
    (".xlsx .xls .ods", rb"", "a spreadsheet", "Save it as CSV in UTF-8."),
    (".mat", rb"", "a MATLAB file", _EXPORT),
    (".odgt", rb"", "in CrowdHuman's format", _EXPORT),
    (".json", rb'"coordinates"\s*:\s*\{', "in Create ML's format", _EXPORT),
    (".json .csv", rb'"_via_|shape_attributes', "from the VGG Image Annotator", _EXPORT),
    (".json", rb'"(geometryType|classTitle)"', "in Supervisely's format", _EXPORT),
    (".json", rb'"dm_format_version"|"categories"\s*:\s*\{\s*"label"', "in Datumaro's format", _EXPORT),
    (".json", rb'"box2d"', "in BDD100K's format", _EXPORT),
    (".json", rb'"imgHeight"', "in Cityscapes' format", _EXPORT),
    (".json .vott", rb'"boundingBox"\s*:|"securityToken"', "in VoTT's format", _EXPORT),
    (".json .geojson", rb'"FeatureCollection"', "GeoJSON", "Convert it to COCO, in the images' pixels."),
    (".json .jsonl .ndjson", rb'"data_row"|"External ID"', "in Labelbox's format", _EXPORT),
    (".json .jsonl .manifest", rb'"source-ref"', "a SageMaker Ground Truth manifest", _EXPORT),
    (".jsonl", rb'"boundingBoxAnnotations"', "in Vertex AI's format", _EXPORT),
    (".csv .tsv", rb"(rectangle|polygon)labels", "Label Studio's CSV", "Export the project as JSON or COCO."),
    (
        ".csv",
        rb"(?i)\A[^\n]*\.(jpe?g|png|bmp|tiff?)\b([^\n]*?[,;]\s*\d){4}",
        "a table of boxes without a header",
        _HEADER,
    ),
    (".txt", rb"\A[A-Za-z]\w*( %b){14}" % _NUMBER, "in KITTI's format", _EXPORT),
    (".txt", rb"\A\d+(,-?\d+){7},?\s", "in VisDrone's format", _EXPORT),
    (".txt", rb"\A\d+,-?\d+(,%b){7}" % _NUMBER, "in MOTChallenge's format", _EXPORT),
    (".txt", rb"(?i)\A\S+\.(jpe?g|png) (\d+,){4}\d", "in Keras YOLO's format", _EXPORT),
    (".xml", rb"<box top=", "in dlib's format", _EXPORT),
)
_TRIED_IN_A_FOLDER = 20


def refuse_foreign(path: Path) -> None:
    """Raise, if the file is in one of these formats."""
    for suffixes, pattern, title, remedy in _FORMATS:
        if suffix_of(path.name) in suffixes.split() and re.search(pattern, peek(path, 2**13)):
            raise InputError(f"{path} is {title}, which is not read. {remedy}")


def refuse_any_foreign(listing: Listing) -> None:
    for folder, names in listing:
        for name in names[:_TRIED_IN_A_FOLDER]:
            refuse_foreign(folder / name)
