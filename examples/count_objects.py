"""Follow the objects in a video, and count each of them once.

pip install supervision trackers
python count_objects.py MODEL video.mp4
"""

import sys
from collections import Counter

from trackers import ByteTrackTracker

import detr


def count_objects(predictor, video: str) -> Counter[str]:  # noqa: ANN001
    tracker = ByteTrackTracker(track_activation_threshold=0.5, high_conf_det_threshold=0.5)
    names: dict[int, Counter[str]] = {}
    # A low threshold, since ByteTrack carries an object through bad frames on its unsure detections.
    for found in predictor.stream(video, threshold=0.1):
        tracked = tracker.update(found.to_supervision())
        for track, label in zip(tracked.tracker_id, tracked.class_id, strict=True):
            if track >= 0:  # the others are not confirmed yet
                names.setdefault(track, Counter())[predictor.classes.names[label]] += 1
    return Counter(votes.most_common(1)[0][0] for votes in names.values())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    for name, count in count_objects(detr.load(sys.argv[1]), sys.argv[2]).most_common():
        print(f"{name}: {count}")
