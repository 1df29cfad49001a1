"""Converts a Llama-like model from safetensors to an unquantized GGUF, without PyTorch."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal
from numpy.typing import NDArray
from tqdm.auto import tqdm

from hailo_lab.errors import ModelError

type _Json = dict[str, Any]

_ARCHITECTURES = {"llama": "llama", "smollm3": "smollm3", "granite": "granite", "granitemoehybrid": "granite"}
"""llama.cpp's architecture for each `model_type`. Granite 4 without Mamba layers or experts is a plain Granite."""


def check_architecture(name: str, config: _Json) -> None:
    """Raise `ModelError` if the model that `config` describes cannot be converted."""
    model_type = config.get("model_type")
    unsupported_features = {
        "Mamba layers": "mamba" in (config.get("layer_types") or ()),
        "experts": config.get("num_local_experts"),
        "RoPE scaling": _get_rope_parameters(config).get("rope_type", "default") != "default",
        "no RoPE": config.get("position_embedding_type", "rope") != "rope",
        "biases": config.get("attention_bias") or config.get("mlp_bias"),
        "quantized weights": config.get("quantization_config"),
    }
    features = [feature for feature, is_present in unsupported_features.items() if is_present]
    if model_type not in _ARCHITECTURES or features:
        details = f" with {' and '.join(features)}" if model_type in _ARCHITECTURES else ""
        raise ModelError(
            f"Cannot convert {name}: its architecture is {model_type}{details}. The converter supports the dense "
            f"models of {', '.join(_ARCHITECTURES)}. Use a GGUF repository or file of this model."
        )


def _get_rope_parameters(config: _Json) -> _Json:
    """Return the RoPE settings in the form of transformers 5."""
    rope_type = "scaled" if config.get("rope_scaling") else "default"
    return config.get("rope_parameters") or {"rope_type": rope_type, "rope_theta": config.get("rope_theta", 10_000)}


def write_gguf(
    output_path: Path, config: _Json, tokenizer: _Json, metadata: dict[str, str], weight_paths: Sequence[Path] = ()
) -> None:
    """Write a GGUF file from the parsed config.json and tokenizer.json. Without `weight_paths`, it only tokenizes."""
    writer = gguf.GGUFWriter(output_path, _ARCHITECTURES[config["model_type"]])
    for key, value in metadata.items():
        writer.add_string(key, value)
    _add_hyperparameters(writer, config)
    _add_tokenizer(writer, config, tokenizer)
    tensors = {name: data for path in weight_paths for name, data in _map_tensors(path, config)}
    for name, data in tensors.items():
        if data.ndim > 1:
            writer.add_tensor_info(name, data.shape, data.dtype, data.nbytes, _get_raw_type(data))
        else:
            writer.add_tensor_info(name, data.shape, np.dtype(np.float32), data.size * 4)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    head_counts = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    for name in tqdm(list(tensors), desc="Converting", unit="tensor", disable=not tensors):
        data = tensors.pop(name)  # This unmaps each tensor after its use.
        if head_count := head_counts.get(name.split(".")[-2]):
            # RoPE rotates adjacent pairs in llama.cpp, but the two halves of a head in transformers.
            data = data.reshape(head_count, 2, -1, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
        if data.ndim == 1:
            data = (data.astype(np.uint32) << 16).view(np.float32) if _get_raw_type(data) else data.astype(np.float32)
        writer.write_tensor_data(data)
    writer.close()


def _get_raw_type(data: NDArray[Any]) -> gguf.GGMLQuantizationType | None:
    """Return BF16 if `data` holds that type, which NumPy lacks."""
    return gguf.GGMLQuantizationType.BF16 if data.dtype == np.uint16 else None


def _map_tensors(path: Path, config: _Json) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the GGUF name and the memory-mapped data of each tensor in a safetensors file."""
    tensor_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    dtypes = {"BF16": np.uint16, "F16": np.float16, "F32": np.float32}
    for key, tensor in SafetensorsLocal(path).tensors.items():
        # Granite 4 stores the gate and up projections as one tensor.
        llama_key = key.replace("shared_mlp.output_linear", "mlp.down_proj")
        keys = [llama_key.replace("shared_mlp.input_linear", f"mlp.{part}_proj") for part in ("gate", "up")]
        names = [tensor_names.get_name(each, try_suffixes=(".weight",)) for each in dict.fromkeys(keys)]
        if tensor.dtype not in dtypes or not all(names):
            raise ModelError(f"Cannot convert the tensor {key} ({tensor.dtype}). Use a GGUF repository of this model.")
        data: NDArray[Any] = tensor.mmap_bytes().view(dtypes[tensor.dtype]).reshape(tensor.shape)
        yield from zip(map(str, names), np.split(data, len(names)), strict=True)


def _add_hyperparameters(writer: gguf.GGUFWriter, config: _Json) -> None:
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config.get("shared_intermediate_size") or config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(_get_rope_parameters(config)["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    if writer.arch == "granite":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(writer: gguf.GGUFWriter, config: _Json, tokenizer: _Json) -> None:
    entries = {index: (f"[PAD{index}]", gguf.TokenType.UNUSED) for index in range(config["vocab_size"])}
    entries |= {index: (text, gguf.TokenType.NORMAL) for text, index in tokenizer["model"]["vocab"].items()}
    for token in tokenizer["added_tokens"]:
        token_type = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        entries[token["id"]] = token["content"], token_type
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list([text for text, _ in entries.values()])
    writer.add_token_types([token_type for _, token_type in entries.values()])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    # A model may list several EOS tokens. llama.cpp recognizes the usual others by their text.
    eos_id = int(np.ravel(config["eos_token_id"])[-1])
    writer.add_bos_token_id(eos_id if config.get("bos_token_id") is None else config["bos_token_id"])
    writer.add_eos_token_id(eos_id)
    writer.add_add_bos_token(False)  # The chat template writes it.
