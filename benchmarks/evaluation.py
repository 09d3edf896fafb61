"""Time scoring beside pycocotools, on detections of the size and shape of COCO's validation set.

python benchmarks/evaluation.py [--images 5000] [--detections 300]
"""

import argparse
import sys
import time
from pathlib import Path

from detr.evaluation.analysis import analyse
from detr.evaluation.metrics import score

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.evaluation.cases import as_coco, pycocotools_evaluation, random_case


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--detections", type=int, default=300)
    arguments = parser.parse_args()
    split, table = random_case(0, arguments.images, 80, 7, arguments.detections, grid=0, crowds=0.01)
    print(
        f"{len(split):,} images, {len(split.labels):,} boxes, {len(table):,} detections; seconds of CPU time"
    )

    started = time.process_time()
    metrics = score(split, table)
    print(f"{time.process_time() - started:7.1f}  the twelve figures, and each class's", flush=True)

    started = time.process_time()
    analyse(split, table)
    print(
        f"{time.process_time() - started:7.1f}  those, the causes, the interval and the confusion", flush=True
    )

    truth, results = as_coco(split, table)
    started = time.process_time()
    reference = pycocotools_evaluation(truth, results).stats
    print(f"{time.process_time() - started:7.1f}  pycocotools, from parsed JSON")
    ours = [-1 if value is None else value for value in metrics.figures.values()]
    print(f"AP {ours[0]:.4f}; the largest difference in a figure is {abs(reference - ours).max():.1e}")


if __name__ == "__main__":
    main()
