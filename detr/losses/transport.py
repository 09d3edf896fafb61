"""The cheapest assignment in which every box gets several queries.

It is the shortest augmenting path method of Jonker and Volgenant, with the copies of a box taken as one node. A search
then reads a box's costs once, where on a tiled matrix it would read them once for each copy.
"""

import numpy as np

from detr.ops.cpu.runtime import kernel


@kernel("int64[::1](float32[:, ::1], int64)")
def box_of_each_query(costs: np.ndarray, repeats: int) -> np.ndarray:
    """From finite `costs` (boxes, queries), (queries,) with -1 for none. There must be boxes·repeats queries."""
    boxes, queries = costs.shape
    owners = np.full(queries, -1, np.int64)
    # Less these two, no cost is negative, and that of an assigned pair is zero.
    box_prices, query_prices = np.zeros(boxes), np.zeros(queries)
    distances, reached_from = np.empty(queries), np.empty(queries, np.int64)
    box_distances, reached_through = np.empty(boxes), np.empty(boxes, np.int64)

    for turn in range(boxes * repeats):
        first = box = turn % boxes
        distances[:], box_distances[:] = np.inf, np.inf
        distance, nearest = 0.0, -1
        while box >= 0:  # Dijkstra's search, until the nearest query is a free one
            box_distances[box], reached_through[box] = distance, nearest
            start, distance = distance - box_prices[box], np.inf
            for query in range(queries):
                if owners[query] >= 0 and box_distances[owners[query]] < np.inf:
                    continue
                through_box = start + costs[box, query] - query_prices[query]
                if through_box < distances[query]:
                    distances[query], reached_from[query] = through_box, box
                if distances[query] < distance or (distances[query] == distance and owners[query] < 0):
                    distance, nearest = distances[query], query
            box = owners[nearest]

        for box in range(boxes):
            if box_distances[box] < np.inf:
                box_prices[box] += distance - box_distances[box]
        for query in range(queries):
            if owners[query] >= 0 and box_distances[owners[query]] < np.inf:
                query_prices[query] -= distance - box_distances[owners[query]]
        # Each box on the path takes a query, and gives up the one through which it was reached.
        while nearest >= 0:
            owners[nearest] = box = reached_from[nearest]
            nearest = -1 if box == first else reached_through[box]
    return owners
