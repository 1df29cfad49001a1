"""Write a trained network as int8 ONNX."""

import tempfile
from pathlib import Path

import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic

from training.model import RerankerNetwork


def export_network(network: RerankerNetwork, path: Path) -> None:
    """Export for one unpadded sequence at a time, and quantize the weights to 8 bits."""
    network = network.cpu().eval()
    inputs = (torch.ones((1, 24), dtype=torch.int64), torch.zeros((1, 24), dtype=torch.int64))
    length = torch.export.Dim("length", max=512)
    with tempfile.TemporaryDirectory() as directory:
        float_path = Path(directory, "float.onnx")
        program = torch.onnx.export(
            network, inputs, input_names=["ids", "types"], dynamic_shapes=({1: length}, {1: length}), verbose=False
        )
        assert program
        model = program.model_proto
        del model.graph.value_info[:]
        for node in model.graph.node:  # The exporter records stack traces, which hold local paths.
            del node.metadata_props[:]
        onnx.save(model, float_path)
        # Unsigned weights, because signed ones saturate on x86 processors that lack VNNI.
        quantize_dynamic(float_path, path, weight_type=QuantType.QUInt8, per_channel=True)
