"""The original DETR against transformers."""

import json

import pytest
import torch
from PIL import Image

import detr
from detr.losses import Criterion, total_loss
from detr.structures.batch import Batch
from detr.weights.sources import load_model
from tests.tiny import random_batch

PUBLISHED = "facebook/detr-resnet-50"


def compare(ours, theirs, batch):
    """Outputs on a padded batch, and the loss, which transformers takes over the last layer alone."""
    rows, columns = (torch.arange(side) for side in batch.images.shape[-2:])
    mask = (rows[:, None] < batch.sizes[:, :1, None]) & (columns < batch.sizes[:, 1:, None])
    labels = [{"class_labels": target.labels, "boxes": target.boxes} for target in batch.targets]
    with torch.no_grad():
        expected = theirs.eval()(batch.images, mask.long(), labels=labels)
        predictions = ours.module(batch)
    torch.testing.assert_close(predictions.decoder.logits[-1], expected.logits, atol=1e-3, rtol=0)
    torch.testing.assert_close(predictions.decoder.boxes[-1], expected.pred_boxes, atol=1e-3, rtol=0)
    loss = total_loss(Criterion(ours.config.loss)(predictions, batch.targets))
    assert loss.item() == pytest.approx(expected.loss.item(), abs=1e-3)


@pytest.mark.parametrize("own_resnet", [False, True])
def test_a_saved_folder_gives_the_outputs_and_loss_of_transformers(tmp_path, own_resnet):
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig, TimmBackboneConfig

    if own_resnet:
        backbone = ResNetConfig(
            depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", out_indices=[4]
        )
    else:
        backbone = TimmBackboneConfig(backbone="resnet18", out_indices=[4])
    sizes = {"layers": 2, "attention_heads": 4, "ffn_dim": 96}
    config = DetrConfig(
        backbone_config=backbone,
        d_model=64,
        num_queries=10,
        init_std=0.1,
        id2label={0: "N/A", 1: "cat", 2: "dog"},
        **{f"{part}_{key}": value for part in ("encoder", "decoder") for key, value in sizes.items()},
    )
    torch.manual_seed(0)
    theirs = DetrForObjectDetection(config)
    theirs.save_pretrained(tmp_path)
    ours = load_model(tmp_path)
    assert ours.classes.names == ("", "cat", "dog")
    compare(ours, theirs, random_batch(size=(130, 170)))


def test_another_kind_of_model_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "yolos"}), encoding="utf-8")
    with pytest.raises(detr.InputError, match=r"model_type=yolos.*facebook/detr-resnet-50"):
        load_model(tmp_path)


@pytest.fixture(scope="module")
def published():
    from transformers import AutoImageProcessor, DetrForObjectDetection

    return DetrForObjectDetection.from_pretrained(PUBLISHED), AutoImageProcessor.from_pretrained(PUBLISHED)


@pytest.mark.slow
def test_the_published_model_on_a_padded_batch_of_photos(shared_data, published):
    theirs, processor = published
    files = sorted((shared_data / "coco_sample" / "val2017").iterdir())[:2]
    inputs = processor([Image.open(file).convert("RGB") for file in files], return_tensors="pt")
    mask = inputs["pixel_mask"]
    sizes = torch.stack([mask[:, :, 0].sum(1), mask[:, 0].sum(1)], 1)
    assert not sizes[0].equal(sizes[1])
    compare(
        load_model(PUBLISHED), theirs, Batch(inputs["pixel_values"], sizes, random_batch(classes=91).targets)
    )


@pytest.mark.slow
def test_the_published_model_scores_as_in_transformers(shared_data, published):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    (theirs, processor), root = published, shared_data / "coco_sample"
    truth, results = COCO(root / "annotations" / "instances_val2017.json"), []
    for image in truth.dataset["images"]:
        picture = Image.open(root / "val2017" / image["file_name"]).convert("RGB")
        with torch.no_grad():
            outputs = theirs(**processor(picture, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, 0, [picture.size[::-1]])
        for score, label, (x0, y0, x1, y1) in zip(
            *(found[key].tolist() for key in ("scores", "labels", "boxes")), strict=True
        ):
            results.append(
                {
                    "image_id": image["id"],
                    "category_id": label,
                    "score": score,
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                }
            )
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    assert detr.evaluate(PUBLISHED, root).metrics.figures["AP"] == pytest.approx(scorer.stats[0], abs=0.005)
