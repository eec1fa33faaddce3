"""Write a model as ONNX for one output size, and count its operations and bytes.

The graphs use opset 16, and only operators that TensorRT 8.5 has. weights.npz goes beside them.
With --detector, write a Hugging Face detection model as an ONNX file with its class names instead.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Iterable, Mapping, cast

from hstr_ros.cli import options
from hstr_ros.errors import HstrError

if TYPE_CHECKING:
    import onnx

    from hstr_ros.backends.tensorrt import TensorRT
    from hstr_ros.core.images import Size
    from hstr_ros.core.weights import Weights


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    add("--detector", metavar="NAME_OR_FOLDER", help="such as facebook/detr-resnet-50")
    add("--model", default="lite", help="the network (default: %(default)s)")
    add("--weights", metavar="PATH", help="its weights (default: the shipped ones)")
    add(
        "--size",
        type=options.size,
        metavar="WxH",
        help="the output's size (default: 672x380), or a detector's input (default: its own)",
    )
    add(
        "--reference-size",
        type=options.size,
        metavar="WxH",
        help="for hstrnet and lite-large, whose graphs warp a reference (default: the output's)",
    )
    options.add_scale_option(parser)
    add(
        "--engine",
        action="store_true",
        help="also build TensorRT engines for this GPU, and cache them for the nodes",
    )


def run(args: argparse.Namespace) -> None:
    if args.detector:
        _export_detector(args)
    else:
        args.size = args.size or (672, 380)
        _export_fusion(args)


def _export_detector(args: argparse.Namespace) -> None:
    from hstr_ros.outputs import new_output
    from hstr_ros.perception.onnx_detector import EXPORTED_NAME

    options.refuse(args, "weights reference_size engine", "fusion models")
    name = "" if args.out.suffix.lower() == ".onnx" else EXPORTED_NAME
    with new_output(args.out) as temporary:
        try:
            from hstr_ros.perception.hugging_face import export_detector
        except ImportError as error:
            raise HstrError(f"{error}: pip install torch transformers timm") from None
        model = export_detector(args.detector, args.size)
        (temporary / name).parent.mkdir(exist_ok=True)
        (temporary / name).write_bytes(model.SerializeToString())
    print(f"Wrote {args.out / name}: give it as detector:= or --detector")


def _export_fusion(args: argparse.Namespace) -> None:
    from hstr_ros.backends.fixed_size import crop_pictures, fixed_graphs
    from hstr_ros.core.images import check_size
    from hstr_ros.core.optics import SCALES
    from hstr_ros.core.ports import is_stage
    from hstr_ros.fusion.models import find_weights
    from hstr_ros.outputs import new_output

    if args.scale not in SCALES:
        raise HstrError(f"--scale is {args.scale}: use one of {', '.join(map(str, SCALES))}")
    reference_size = args.reference_size or args.size
    check_size(args.size, "--size")
    check_size(reference_size, "--reference-size")
    low_size = -(-args.size[0] // args.scale), -(-args.size[1] // args.scale)
    with new_output(args.out) as folder:
        folder.mkdir()
        weights = find_weights(args.model, args.weights)
        graphs = fixed_graphs(weights, args.scale, low_size, reference_size)
        table = _table(graphs)
        for name, model in graphs.items():
            if not is_stage(name):
                crop_pictures(model, args.size)
            (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
        weights.save(folder / "weights.npz")
        if args.engine:
            for name, plan in _build(weights, graphs, low_size).items():
                (folder / f"{name}.engine").write_bytes(plan)
            if weights.model == "hstrnet":  # which upscales whatever no reference covers
                _build(find_weights("lite", None), [f"fuse0_x{args.scale}"], low_size)
    print("Wrote {}, for {}x{} low frames".format(args.out, *low_size), *table, sep="\n")


def _table(graphs: Mapping[str, onnx.ModelProto]) -> list[str]:
    from hstr_ros.backends.cost import count

    row = "  {:<16}{:>12}{:>12}{:>16}{:>24}".format
    rows = [row("one run of", "FP16 GFLOP", "FP32 GFLOP", "MB moved", "Xavier ms (estimate)")]
    for name, model in graphs.items():
        cost = count(model)
        operations = (f"{number / 1e9:.2f}" for number in cost[:2])
        moved = " to ".join(f"{number / 1e6:.0f}" for number in cost[2:])
        time = " to ".join(f"{1000 * seconds:.1f}" for seconds in cost.xavier_seconds())
        rows.append(row(f"{name}.onnx", *operations, moved, time))
    return rows


def _build(weights: Weights, graphs: Iterable[str], low_size: Size) -> dict[str, bytes]:
    from hstr_ros.backends import open_backend
    from hstr_ros.core.ports import size_for

    backend = cast("TensorRT", open_backend("tensorrt", weights))
    plans = {}
    for graph in graphs:
        job = backend.build_job(graph, size_for(graph, low_size))
        if not job.engine:
            print(f"Building {job.spec}, which takes minutes", flush=True)
        job.wait()
        plan = job.spec.read()
        if job.failure or plan is None:
            raise HstrError(f"{job.failure or 'an engine left the cache'}: use backend cuda")
        plans[graph] = plan
    return plans
