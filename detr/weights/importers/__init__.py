"""Other projects' models, read without their code.

`huggingface` and `authors` read the two kinds of file. Each family has a module whose `convert` carries the tensors
to our names, and works out the config from them.
"""

from detr.weights.importers.authors import import_authors
from detr.weights.importers.huggingface import download, import_huggingface

__all__ = ["download", "import_authors", "import_huggingface"]
