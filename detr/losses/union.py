"""D-FINE's union of matches: a query that any layer matched learns that box in every layer.

Classes still learn from each layer's own matches, which keeps the predictions one to one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from detr.structures.batch import Targets
from detr.structures.matched import Matched, Matches
from detr.structures.predictions import HungarianMatching


def with_union(matched: Mapping[str, Matched], targets: Sequence[Targets]) -> dict[str, Matched]:
    """The outputs that the Hungarian method matched must all be those of the same queries."""
    solved = [name for name, each in matched.items() if isinstance(each.outputs.matching, HungarianMatching)]
    first, boxes = matched[solved[0]], Targets.join(targets)
    images, queries = first.outputs.logits.shape[1:3]
    union = _most_frequent(
        Matches.join([matched[name].matches for name in solved]), images, queries, len(boxes)
    )
    # The other micro-batches of the step are taken to have as many pairs for each box as this one.
    normaliser = max(1, first.totals.boxes * len(union) / max(1, len(boxes)))

    result = {
        name: replace(each, matched_share=len(union) / (images * queries)) for name, each in matched.items()
    }
    for name in solved:
        pairs = union.in_every_layer(len(matched[name].outputs.logits))
        joined = replace(matched[name], matches=pairs, targets=boxes[pairs.targets], normaliser=normaliser)
        result[name] = replace(result[name], union=joined)
    return result


def _most_frequent(matches: Matches, images: int, queries: int, boxes: int) -> Matches:
    """Each query that occurs, with the box to which most layers matched it; of equals, the first."""
    votes = matches.targets.new_zeros(images, queries, max(1, boxes), dtype=torch.int32)
    votes.index_put_((matches.images, matches.queries, matches.targets), votes.new_ones(()), accumulate=True)
    most, box = votes.max(-1)
    image, query = most.nonzero().unbind(1)
    return Matches(layers=torch.zeros_like(image), images=image, queries=query, targets=box[image, query])
