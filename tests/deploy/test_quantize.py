import json
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from onnx import numpy_helper

import detr
from detr.cli import main
from detr.data.synthetic import write_shapes
from detr.deploy.graph import open_session, with_outputs
from detr.deploy.qdq import Precision, Quantizer, round_weights
from detr.deploy.search import MixedPrecisionSearch
from detr.deploy.statistics import Statistics
from detr.inference.onnx_backend import OnnxBackend
from detr.inference.onnx_file import read_export
from detr.weights.file import save_weights
from detr.weights.sources import load_model
from tests.deploy.labelling import own_labels
from tests.inference.messages import lines_naming, naming
from tests.tiny import REAL_TIME, lively_model
from tests.training.runs import OVERFITTING, train


def constants_of(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def test_the_command_writes_per_channel_qdq_and_reports_what_eval_finds(exported, shapes, tmp_path, capsys):
    output, figures = tmp_path / "int8.onnx", tmp_path / "figures.json"
    data = own_labels(exported(), shapes, tmp_path / "data")
    options = ["--data", str(data), "-o", str(output), "--json", str(figures), "--max-ap-drop", "200"]
    assert main(["quantize", str(exported()), *options]) == 0
    report = read_json(figures)
    speed = report["float"]["latency_ms"] / report["int8"]["latency_ms"]
    assert lines_naming(capsys.readouterr().out, f"{speed:.2f}", "CPU")
    for key, file in (("float", exported()), ("int8", output)):
        assert report[key]["AP"] == pytest.approx(detr.evaluate(file, data).to_dict()["AP"], abs=1e-9)
        assert report[key]["bytes"] == file.stat().st_size and report[key]["latency_ms"] > 0
    assert report["float"]["AP"] > 0.95 and 0.1 < report["int8"]["AP"] < report["float"]["AP"], report
    assert report["loss"] == pytest.approx(100 * (report["float"]["AP"] - report["int8"]["AP"]))
    assert report["int8"]["bytes"] < 0.6 * report["float"]["bytes"]
    assert report["images"] == {"calibration": 6, "search": 6, "report": 4}

    model = onnx.load(output)
    onnx.checker.check_model(model, full_check=True)
    constants, makers = constants_of(model), {node.output[0]: node for node in model.graph.node}
    assert all(np.isfinite(value).all() for value in constants.values())
    convolution = next(node for node in model.graph.node if node.name.endswith("layer2.0/conv1/Conv"))
    activation, weight, _ = (makers[name] for name in convolution.input)
    assert (activation.op_type, weight.op_type) == ("DequantizeLinear",) * 2
    assert constants[activation.input[2]].dtype == np.uint8
    values, scales, _ = (constants[name] for name in weight.input)
    assert values.dtype == np.int8 and scales.shape == values.shape[:1]
    exact = [node for node in model.graph.node if "/relation/" in node.name or node.op_type == "GridSample"]
    assert exact and not any(name.endswith("dequantized") for node in exact for name in node.input)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("precision", [Precision.INT8, Precision.WEIGHTS])
def test_quantized_features_stay_near_the_float_ones(exported, photos, symmetric, precision):
    file = exported("detr", "dynamic")
    (model, metadata), loader = read_export(file), detr.calibration_loader(file, photos, form="numpy")
    quantizer = Quantizer(model, metadata, loader, symmetric)
    quantized = quantizer.build(dict.fromkeys(quantizer.blocks, precision))
    name = next(node.input[0] for node in model.graph.node if node.name == "/model/class_head/MatMul")
    expected, found = (
        OnnxBackend(with_outputs(each, [name]).SerializeToString()).session.run(None, loader[0])[0]
        for each in (model, quantized)
    )
    assert 0 < np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "name", [REAL_TIME[0], *(pytest.param(name, marks=pytest.mark.slow) for name in REAL_TIME[1:])]
)
def test_a_trained_real_time_model_keeps_its_ap_in_fp16_and_int8(tmp_path, name):
    data = write_shapes(tmp_path / "data", train=4, val=1, size=(64, 64), boxes=(1, 2))
    run = train(tmp_path / "data", tmp_path / "run", OVERFITTING, name)
    assert run.metrics["AP50"] >= 0.9
    single = detr.export(run.best, tmp_path / "float.onnx")
    half = detr.export(run.best, tmp_path / "half.onnx", fp16=True)
    options = ["--data", str(data), "-o", str(int8 := tmp_path / "int8.onnx"), "--max-ap-drop", "200"]
    assert main(["quantize", str(single), *options]) == 0
    assert int8.stat().st_size < 0.7 * single.stat().st_size
    for file, tolerance in ((single, 1e-6), (half, 0.02), (int8, 0.1)):
        assert detr.evaluate(file, data, split="train")["AP"] == pytest.approx(
            run.metrics["AP"], abs=tolerance
        )


def test_the_symmetric_form_has_no_zero_points_and_says_where_it_ran(exported, photos, tmp_path, capsys):
    result = detr.quantize(
        exported("detr", "dynamic"), photos, tmp_path / "s.onnx", symmetric=True, max_ap_drop=200
    )
    assert lines_naming(capsys.readouterr().out, "TensorRT", "ONNX Runtime")
    assert result.after.AP is None and result.before.agreement == 1 and result.after.agreement > 0.5
    model = onnx.load(tmp_path / "s.onnx")
    constants = constants_of(model)
    zeros = [constants[node.input[2]] for node in model.graph.node if "uantizeLinear" in node.op_type]
    assert zeros and all(zero.dtype == np.int8 and not zero.any() for zero in zeros)


def test_a_sensitive_block_is_found_and_alone_leaves_int8(weights, shapes, tmp_path):
    # A huge channel that nothing reads: harmless in float, but it takes all of int8's range.
    model = load_model(weights("detr"))
    first, second = model.module.decoder[1].feedforward.layers
    first.bias.data[0], second.weight.data[:, 0] = 1e4, 0
    second.weight.data *= 5
    save_weights(model, tmp_path / "touchy.safetensors")
    file = detr.export(tmp_path / "touchy.safetensors", tmp_path / "m.onnx", size=(64, 96), stretch=True)
    result = detr.quantize(
        file, own_labels(file, shapes, tmp_path / "data"), tmp_path / "q.onnx", max_ap_drop=20
    )
    assert pytest.approx(1) == result.before.AP and result.after.AP >= 0.8
    assert [name for name, precision in result.blocks.items() if precision != "int8"] == ["decoder.1"]


def quantize_brittle(model, shapes, folder):
    """`model` has huge weights on a channel that is always zero, so rounding wipes out their neighbours."""
    save_weights(model, folder / "brittle.safetensors")
    file = detr.export(folder / "brittle.safetensors", folder / "m.onnx", size=(64, 96), stretch=True)
    options = ["--data", str(own_labels(file, shapes, folder / "data")), "--json", str(folder / "q.json")]
    return main(["quantize", str(file), "-o", str(folder / "q.onnx"), *options]), read_json(folder / "q.json")


def test_a_block_whose_weights_cannot_be_rounded_returns_to_float(weights, shapes, tmp_path):
    model = load_model(weights("detr"))
    first, second = model.module.decoder[1].feedforward.layers
    second.weight.data *= 10  # so that the detections depend on this layer
    first.bias.data[0], second.weight.data[:, 0] = -1e3, 1e4
    status, report = quantize_brittle(model, shapes, tmp_path)
    assert status == 0 and report["loss"] <= 1 and report["candidates_reported"] > 1
    assert report["blocks"]["decoder.1"] == "float"


def test_a_missed_limit_exits_1_and_keeps_no_model(weights, shapes, tmp_path, capsys):
    model = load_model(weights("detr"))
    largest = model.module.backbone.body.layer4[0]  # too large to stay in float
    largest.bn1.bias.data[0], largest.conv2.weight.data[:, 0] = -1e3, 1e3
    largest.bn2.weight.data += 3
    status, report = quantize_brittle(model, shapes, tmp_path)
    assert status == 1 and report["loss"] > 1 and not (tmp_path / "q.onnx").exists()
    assert lines_naming(capsys.readouterr().err, "--max-ap-drop", "q.onnx", f"{report['loss']:.2f}")


def test_mistakes_are_named(exported, shapes, photos, tmp_path):
    file, output = exported("detr"), tmp_path / "q.onnx"
    (tmp_path / "one").mkdir()
    (tmp_path / "one" / "0.png").write_bytes((photos / "0.png").read_bytes())
    (tmp_path / "text.onnx").write_text("no model", encoding="utf-8")
    for arguments, options, message in (
        ((file, shapes, file), {}, naming(file)),
        ((exported("detr", "stretch", "fp16"), shapes, output), {}, naming("float16", "--fp16")),
        ((tmp_path / "absent.onnx", shapes, output), {}, naming("absent.onnx", "detr export")),
        ((tmp_path / "text.onnx", shapes, output), {}, naming("text.onnx", but=["detr export"])),
        ((file, tmp_path / "one", output), {}, naming(tmp_path / "one", but=[".jpg"])),
        ((file, shapes, output), {"max_ap_drop": float("nan")}, naming("--max-ap-drop", "nan")),
        ((file, shapes, output), {"split": "other"}, naming("other", "train", "val")),
        ((file, shapes, output), {"json": file}, naming(file)),
    ):
        with pytest.raises(detr.InputError, match=message):
            detr.quantize(*arguments, **options)
    assert not output.exists()


def test_calibration_memory_does_not_grow_with_the_images(exported, photos):
    model, metadata = read_export(exported("detr"))
    loader = detr.calibration_loader(exported("detr"), photos, form="numpy")

    def peak(count):
        tracemalloc.start()
        Quantizer(model, metadata, (loader[index % len(loader)] for index in range(count)), symmetric=True)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(70) < peak(7) + 200_000  # one input alone is 74 kB


@given(arrays(np.float32, (3, 8), elements=st.floats(-100, 100, width=32)))
def test_no_pair_of_weights_can_saturate_16_bits(rows):
    values, scales = round_weights(rows, in_pairs=True)
    ordered = np.sort(values.astype(int), 1)
    assert 255 * max(ordered[:, -2:].sum(1).max(), -ordered[:, :2].sum(1).min()) <= 32767
    assert (np.abs(values * scales[:, None] - rows) <= 0.5001 * scales[:, None]).all()


def test_a_rare_extreme_is_clipped_and_a_common_one_is_not():
    values = np.random.default_rng(0).random(1_000_000, np.float32)
    tops = []
    for extremes in (1, 10_000):
        values[:extremes] = 3
        (statistics := Statistics()).add(values, 0, 3)
        scale, zero = statistics.grid(symmetric=False)
        tops.append(scale * (255 - zero))
    assert tops[0] < 2 and tops[1] == pytest.approx(3)


@given(st.sets(st.integers(0, 19)))
def test_the_search_eases_exactly_the_sensitive_blocks_in_few_trials(sensitive):
    trials = []

    def damage(plan):
        return sum(plan.get(str(block)) is Precision.INT8 for block in sensitive)

    search = MixedPrecisionSearch({str(block): 1 for block in range(20)}, damage)
    plan = search.precisions(search.first_passing(lambda plan: trials.append(plan) or not damage(plan)))
    assert {int(block) for block, precision in plan.items() if precision is Precision.WEIGHTS} == sensitive
    assert len(trials) <= 6


def test_a_graph_whose_float_only_module_cannot_be_found_is_refused(exported, shapes, tmp_path):
    model = onnx.load(exported())
    for node in model.graph.node:
        node.name = node.name.replace("/relation/", "/renamed/")
    onnx.save(model, file := tmp_path / "m.onnx")
    with pytest.raises(detr.RunError, match=naming("decoder.relation")):
        detr.quantize(file, shapes, tmp_path / "int8.onnx")


@pytest.mark.parametrize(("scale", "shift"), [(1.0, 0.3), (1.0, -0.3), (-1.0, 0.3), (-1.0, -0.3)])
def test_a_clipped_convolution_runs_on_integers_and_keeps_its_bound(exported, tmp_path, scale, shift):
    """HGNetv2's scale·relu(y) + shift."""
    rng, node, value = np.random.default_rng(0), onnx.helper.make_node, onnx.helper.make_tensor_value_info
    constants = {"weight": rng.normal(0, 0.3, (40, 3, 3, 3)), "bound": np.array(shift)}
    graph = onnx.helper.make_graph(
        [
            node("Conv", ["images", "weight"], ["y"], "/model/backbone/Conv"),
            node("Clip", ["y", "bound"] if scale > 0 else ["y", "", "bound"], ["clipped"]),
            node("Neg", ["clipped"], ["negated"]),
        ],
        "detector",
        [value("images", onnx.TensorProto.FLOAT, [1, 3, 32, 32])],
        [value("negated", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(x.astype(np.float32), name) for name, x in constants.items()],
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=8)
    feed = {"images": rng.normal(size=(1, 3, 32, 32)).astype(np.float32)}
    quantizer = Quantizer(model, read_export(exported("detr"))[1], [feed], symmetric=False)
    quantized = quantizer.build(dict.fromkeys(quantizer.blocks, Precision.INT8))
    (options := onnxruntime.SessionOptions()).optimized_model_filepath = str(tmp_path / "as_run.onnx")
    found = -onnxruntime.InferenceSession(quantized.SerializeToString(), options).run(None, feed)[0]
    expected = -open_session(model).run(None, feed)[0]
    assert "QLinearConv" in {each.op_type for each in onnx.load(tmp_path / "as_run.onnx").graph.node}
    assert (found.min() if scale > 0 else found.max()) == pytest.approx(shift, abs=1e-6)
    assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "name",
    [
        "deformable_detr",
        *REAL_TIME,
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("dab_deformable_pp", "dn_deformable_pp", "dino_pp")
        ),
    ],
)
def test_every_family_quantizes(exported, photos, tmp_path, name):
    result = detr.quantize(exported(name), photos, tmp_path / "int8.onnx", max_ap_drop=200)
    assert set(result.blocks.values()) == {"int8"} and result.after.bytes < 0.7 * result.before.bytes


def test_hgnets_stem_stays_on_integers(photos, tmp_path):
    model = lively_model("dfine_s", {"model.backbone.name": "pp_hgnetv2_b0", "model.decoder_layers": 1})
    save_weights(model, weights := tmp_path / "m.safetensors")
    detr.quantize(detr.export(weights, tmp_path / "m.onnx"), photos, tmp_path / "int8.onnx", max_ap_drop=200)
    (options := onnxruntime.SessionOptions()).optimized_model_filepath = str(tmp_path / "as_run.onnx")
    onnxruntime.InferenceSession(tmp_path / "int8.onnx", options)
    used = [node.op_type for node in onnx.load(tmp_path / "as_run.onnx").graph.node if "/stem/" in node.name]
    assert used.count("QLinearConv") == 5 and not {"DequantizeLinear", "Mul", "Concat"} & set(used)
