"""Quantises a Llama model with real libraries, and records what each library reads back.

    PYTHONPATH=conformance/python/survey python make_quantised.py OUT [--model DIR] [NAME...]

Without a model it makes a tiny one, as for `quantised/`. `llama-quantize` must be on the PATH.
`OUT/NAME.json` gives a dtype and the SHA-256 of each layer's values in it.
"""

import argparse
import hashlib
import json
import math
import os
import subprocess
import time
from collections.abc import Callable
from functools import partial
from logging import getLogger
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import gguf
import numpy as np
import torch
import transformers
from installed import definitions
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]
GROUP = 32
DTYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


def make_tiny(folder: Path) -> None:
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 256, "vocab_size": 32, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.LlamaConfig(**sizes, **heads, tie_word_embeddings=True)
    model = transformers.LlamaForCausalLM(config)
    for weight in model.parameters():
        weight.data *= torch.exp(0.5 * torch.randn(len(weight), *[1] * (weight.ndim - 1)))
    model.to(torch.bfloat16).save_pretrained(folder)
    (folder / "generation_config.json").unlink()


def load(source: Path, dtype: torch.dtype) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(source, dtype=dtype)


def linears(model: Any) -> dict[str, Any]:
    return {name: module for name, module in model.named_modules() if name.endswith("_proj")}


def save(source: Path, out: Path, tensors: Tensors, settings: dict[str, Any]) -> None:
    out.mkdir(exist_ok=True)
    tensors = {name: it.contiguous() for name, it in tensors.items() if name != "lm_head.weight"}
    save_file(tensors, out / "model.safetensors", {"format": "pt"})
    config = json.loads((source / "config.json").read_text())
    (out / "config.json").write_text(json.dumps(config | settings) + "\n")


def with_compressed_tensors(source: Path, out: Path, preset: str, **changes: Any) -> Tensors:
    from compressed_tensors import ModelCompressor, quantization
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    model = load(source, torch.bfloat16)
    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = weights = scheme.weights.model_copy(update=changes)
    config = quantization.QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    for layer in linears(model).values():
        weight = layer.weight.data
        down, across = layer.weight_scale.shape if layer.weight_scale.ndim == 2 else (1, 1)
        blocks = weight.view(down, len(weight) // down, across, -1)
        outer = None
        if hasattr(layer, "weight_global_scale"):
            outer = layer.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
        scales, zeros = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), weights, outer)
        layer.weight_scale.data = scales.reshape(layer.weight_scale.shape)
        if hasattr(layer, "weight_zero_point"):
            layer.weight_zero_point.data = zeros.reshape(layer.weight_zero_point.shape)
        if hasattr(layer, "input_scale"):
            layer.input_scale.data.fill_(0.5)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    save(source, out, model.state_dict(), {})
    compressor.update_config(str(out))
    compressor.decompress_model(model)
    return {f"{name}.weight": layer.weight.data for name, layer in linears(model).items()}


def layer_by_layer(source: Path) -> tuple[Tensors, list[str]]:
    tensors = load_file(source / "model.safetensors")
    return tensors, [name for name in tensors if name.endswith("_proj.weight")]


def with_bitsandbytes(source: Path, out: Path, kind: str, nested: bool) -> Tensors:
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    tensors, names = layer_by_layer(source)
    values = {}
    for name in names:
        codes, state = quantize_4bit(tensors[name], quant_type=kind, compress_statistics=nested)
        tensors[name] = codes
        tensors |= {f"{name}.{key}": it.clone() for key, it in state.as_dict(packed=True).items()}
        values[name] = dequantize_4bit(codes, state)
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type=kind, bnb_4bit_use_double_quant=nested
    )
    save(source, out, tensors, {"quantization_config": config.to_dict()})
    return values


def with_modelopt(source: Path, out: Path, is_fp4: bool) -> Tensors:
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    tensors, names = layer_by_layer(source)
    values = {}
    for name in names:
        if is_fp4:
            codes, scales, outer = NVFP4QTensor.quantize(tensors[name], 16)
            tensors |= {f"{name}_scale": scales, f"{name}_scale_2": outer}
            values[name] = codes.dequantize(scale=scales, double_scale=outer, block_sizes={-1: 16})
        else:
            tile = {-2: GROUP, -1: GROUP}
            codes, scales = FP8QTensor.quantize(tensors[name].float(), block_sizes=tile)
            tensors[f"{name}_scale_inv"] = scales.reshape(len(tensors[name]) // GROUP, -1)
            values[name] = codes.dequantize(scale=scales, block_sizes=tile)
        tensors[name] = codes._quantized_data
    fp4 = {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16}
    fp8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [GROUP, GROUP]}
    save(source, out, tensors, {"quantization_config": fp4 if is_fp4 else fp8})
    return values


def with_mlx(source: Path, out: Path, **settings: Any) -> Tensors:
    import mlx.core as mx

    arrays: Any = mx.load(str(source / "model.safetensors"))
    values = {}
    for name in [name for name, array in arrays.items() if array.ndim == 2]:
        stored = mx.quantize(arrays[name], **settings)
        for part, array in zip(["weight", "scales", "biases"], stored, strict=False):
            arrays[name.replace("weight", part)] = array
        read = mx.dequantize(*stored, **settings).astype(mx.float32)
        values[name] = torch.from_numpy(np.array(read)).bfloat16()
    save(source, out, {}, {"quantization": settings, "quantization_config": settings})
    mx.save_safetensors(str(out / "model.safetensors"), arrays, {"format": "mlx"})
    return values


def activations(source: Path) -> Tensors:
    """What each linear layer is given, on a licence's text if the model has a tokeniser."""
    model, seen = load(source, torch.float32), {}
    ids = torch.arange(2048) * 7 % 31 + torch.arange(2048) // 31 % 2
    if (source / "tokenizer.json").exists():
        text = Path("/usr/share/common-licenses/GPL-3").read_text()
        ids = torch.tensor(transformers.AutoTokenizer.from_pretrained(source).encode(text)[:2048])
    for name, layer in linears(model).items():
        layer.register_forward_pre_hook(lambda _, given, name=name: seen.update({name: given[0]}))
    model.model(ids.view(8, -1))
    return seen


def with_gptq(source: Path, out: Path) -> Tensors:
    scope = {"math": math, "nn": torch.nn, "np": np, "transformers": transformers}
    define = partial(definitions, "auto-gptq", os=os, time=time, logger=getLogger(), **scope)
    quantizer = define("auto_gptq/quantization/quantizer.py", "quantize Quantizer").Quantizer
    solver_class = define("auto_gptq/quantization/gptq.py", "GPTQ", Quantizer=quantizer).GPTQ
    kernels = dict.fromkeys(["autogptq_cuda_64", "autogptq_cuda_256", "_autogptq_cuda_available"])
    layers = define("auto_gptq/nn_modules/qlinear/qlinear_cuda.py", "QuantLinear", **kernels)
    model, inputs = load(source, torch.float16), activations(source)
    tensors, values = model.state_dict(), {}
    for name, linear in linears(model).items():
        solver = solver_class(linear)
        solver.quantizer.configure(4, perchannel=True, sym=True)
        solver.add_batch(inputs[name], None)
        with mock.patch.object(torch.cuda, "synchronize"):
            scales, zeros, g_idx = solver.fasterquant(group_size=GROUP, actorder=True)
        layer = layers.QuantLinear(4, GROUP, linear.in_features, linear.out_features, True)
        layer.pack(linear, scales, zeros, g_idx)
        del tensors[f"{name}.weight"]
        tensors |= layer.state_dict(prefix=f"{name}.")
        # The weights exist only as an operand of the layer's product.
        with mock.patch.object(torch, "matmul", return_value=layer.bias[None]) as product:
            layer(torch.zeros(1, linear.in_features, dtype=torch.float16))
        values[f"{name}.weight"] = product.call_args.args[1].T
    config = {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "desc_act": True, "sym": True}
    save(source, out, tensors, {"quantization_config": config})
    return values


def with_awq(source: Path, out: Path) -> Tensors:
    """AutoAWQ's scaling at the middle of its search, then its clipping and its packer."""
    unused = dict.fromkeys(["GemmaRMSNorm", "Gemma2RMSNorm"], int)
    hooks = {"clear_memory": lambda _: None, "get_best_device": lambda: "cpu"}
    define = partial(definitions, "autoawq", nn=torch.nn, **unused, **hooks)
    scale = define("awq/quantize/scale.py", "scale_ln_fcs scale_fc_fc")
    search = define("awq/quantize/quantizer.py", "pseudo_quantize_tensor _compute_best_clip")
    packer = define("awq/modules/linear/gemm.py", "WQLinear_GEMM").WQLinear_GEMM
    names = "AWQ_REVERSE_ORDER unpack_awq reverse_awq_order dequantize_gemm"
    reader = define("awq/utils/packing_utils.py", names).dequantize_gemm
    settings = SimpleNamespace(group_size=GROUP, zero_point=True, w_bit=4)
    settings.pseudo_quantize_tensor = partial(search.pseudo_quantize_tensor, settings)

    model, inputs = load(source, torch.float16), activations(source)

    def factors(name: str) -> torch.Tensor:
        found = inputs[name].abs().mean((0, 1)).sqrt().clamp(min=1e-4)
        found /= (found.max() * found.min()).sqrt()
        inputs[name] = inputs[name] / found
        return found

    for number, block in enumerate(model.model.layers):
        at, attention, mlp = f"model.layers.{number}.", block.self_attn, block.mlp
        readers = [attention.q_proj, attention.k_proj, attention.v_proj]
        scale.scale_ln_fcs(block.input_layernorm, readers, factors(at + "self_attn.v_proj"))
        readers = [mlp.gate_proj, mlp.up_proj]
        scale.scale_ln_fcs(block.post_attention_layernorm, readers, factors(at + "mlp.up_proj"))
        scale.scale_fc_fc(mlp.up_proj, mlp.down_proj, factors(at + "mlp.down_proj"))
    tensors, values = model.state_dict(), {}
    for name, linear in linears(model).items():
        weight = linear.weight.data
        if "mlp" in name:
            limits = search._compute_best_clip(settings, weight.float(), inputs[name], 20, 0.5, 8)
            groups = weight.view(len(weight), -1, GROUP)
            weight = groups.clamp(-limits.half(), limits.half()).view(weight.shape)
        linear.weight.data, scales, zeros = settings.pseudo_quantize_tensor(weight)
        layer = packer.from_linear(linear, 4, GROUP, scales=scales.T, zeros=zeros.T)
        del tensors[f"{name}.weight"]
        tensors |= layer.state_dict(prefix=f"{name}.")
        values[f"{name}.weight"] = reader(layer.qweight, layer.qzeros, layer.scales, 4, GROUP).T
    config = {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "gemm"}
    save(source, out, tensors, {"quantization_config": config})
    return values


def write_gguf(source: Path, path: Path) -> None:
    """A BF16 file, with the names and the order of rows that llama.cpp expects."""
    config = transformers.AutoConfig.from_pretrained(source)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if (source / "tokenizer.json").exists():
        tokeniser = json.loads((source / "tokenizer.json").read_text())["model"]
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(sorted(tokeniser["vocab"], key=tokeniser["vocab"].get))
        writer.add_token_merges(tokeniser["merges"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, values in load_file(source / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:
            halves = values.view(-1, 2, config.head_dim // 2, config.hidden_size)
            values = halves.transpose(1, 2).reshape(values.shape)
        new_name = str(names.get_name(name, [".weight"]))
        if values.ndim == 1:
            writer.add_tensor(new_name, values.float().numpy())
        else:
            raw = values.view(torch.uint8).numpy()
            writer.add_tensor(new_name, raw, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def with_llama_cpp(source: Path, out: Path, kind: str, *flags: str) -> Tensors:
    out.mkdir(exist_ok=True)
    plain, quantised = out / "bf16.gguf", out / "model.gguf"
    write_gguf(source, plain)
    subprocess.run(["llama-quantize", *flags, plain, quantised, kind], check=True)
    plain.unlink()
    stored = gguf.GGUFReader(quantised).tensors
    return {it.name: torch.tensor(gguf.dequantize(it.data, it.tensor_type)) for it in stored}


def maker(function: Callable[..., Tensors], *rest: Any, **named: Any) -> Callable[..., Tensors]:
    return lambda source, out: function(source, out, *rest, **named)


MAKERS = {
    "gguf-q4_k_m": maker(with_llama_cpp, "Q4_K_M"),
    "gguf-q4_0": maker(with_llama_cpp, "Q4_0"),
    "ct-fp8": maker(with_compressed_tensors, "FP8"),
    "ct-int8": maker(with_compressed_tensors, "W8A8"),
    "ct-w4a16": maker(with_compressed_tensors, "W4A16", group_size=GROUP),
    "ct-w4a16-asym": maker(with_compressed_tensors, "W4A16_ASYM", group_size=GROUP),
    "ct-nvfp4": maker(with_compressed_tensors, "NVFP4A16"),
    "bnb-nf4-nested": maker(with_bitsandbytes, "nf4", True),
    "bnb-fp4": maker(with_bitsandbytes, "fp4", False),
    "mlx-3bit": maker(with_mlx, group_size=64, bits=3),
    "mlx-mxfp4": maker(with_mlx, group_size=32, bits=4, mode="mxfp4"),
    "modelopt-nvfp4": maker(with_modelopt, True),
    "fp8-tiles": maker(with_modelopt, False),
    "gptq": with_gptq,
    "awq": with_awq,
}


def record(values: Tensors, path: Path) -> None:
    def digest(tensor: torch.Tensor) -> str:
        return hashlib.sha256(tensor.contiguous().view(torch.uint8).numpy()).hexdigest()

    (dtype,) = {DTYPES[tensor.dtype] for tensor in values.values()}
    digests = {name: digest(tensor) for name, tensor in values.items()}
    path.write_text(json.dumps({"dtype": dtype, "sha256": digests}, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("names", nargs="*", default=list(MAKERS))
    arguments = parser.parse_intermixed_args()
    arguments.out.mkdir(exist_ok=True)
    source = arguments.model or arguments.out / "original"
    if not arguments.model:
        make_tiny(source)
    torch.set_grad_enabled(False)
    for name in arguments.names:
        record(MAKERS[name](source, arguments.out / name), arguments.out / f"{name}.json")


if __name__ == "__main__":
    main()
