"""Write the golden files of internal/format/packed: tiny models, each quantized by its format's own library.

Beside each model, golden.json has the SHA-256 of every quantized weight as that library widens it to float32.
"""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import bitsandbytes.functional as bnb
import torch
import transformers
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, dequantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format
from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP4QTensor, NVFP4QTensor
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

GOLDEN = Path("internal/format/packed/testdata")
SIZES = {
    "vocab_size": 31, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2,
    "head_dim": 8, "intermediate_size": 48, "tie_word_embeddings": True, "bos_token_id": 1, "eos_token_id": 2,
    "pad_token_id": None,
}  # fmt: skip
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 48}
SKIPPED = "model.layers.0.self_attn.k_proj"

Tensors = dict[str, torch.Tensor]


def new_model(model_type: str, **changes: object) -> Any:
    """Return a model whose weights differ in size from block to block, so that a wrong scale shows."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **(SIZES | changes))
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).requires_grad_(False)
    for weight in model.parameters():
        if weight.ndim > 1:
            weight.copy_(torch.randn(weight.shape) * 0.05 * torch.randn(weight.shape).mul(0.7).exp())
    return model


def write(name: str, model: Any, quantize: Callable[[Tensors, dict[str, Any]], Tensors]) -> None:
    """Save a model, and let quantize change its tensors and config. That returns the widened weights."""
    folder = GOLDEN / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as saved:
        model.save_pretrained(saved)
        tensors = {key: value.clone() for key, value in load_file(f"{saved}/model.safetensors").items()}
        config = json.loads(Path(saved, "config.json").read_text())
    # Adding 0 drops the sign of a zero, on which the libraries disagree.
    sums = {
        key: hashlib.sha256((value + 0.0).contiguous().numpy().tobytes()).hexdigest()
        for key, value in quantize(tensors, config).items()
    }
    save_file(
        {key: value.contiguous() for key, value in tensors.items()}, folder / "model.safetensors", {"format": "pt"}
    )
    for file, content in (("config.json", config), ("golden.json", sums)):
        (folder / file).write_text(json.dumps(content, indent=1, sort_keys=True) + "\n")


def layers(tensors: Tensors) -> list[str]:
    """Return the weights of the linear layers and experts, but for one."""
    return [key for key in tensors if key.endswith("_proj.weight") and not key.startswith(SKIPPED)]


def write_nf4(name: str, model: Any, **options: object) -> None:
    """Have transformers quantize a model with bitsandbytes, and save it."""

    def widen(tensors: Tensors, _: dict[str, Any]) -> Tensors:
        widened = {}
        for key in [key.removesuffix(".absmax") for key in tensors if key.endswith(".absmax")]:
            state = bnb.QuantState.from_dict({k: v for k, v in tensors.items() if k.startswith(key + ".")}, "cpu")
            state.dtype = torch.float32
            weight = bnb.dequantize_4bit(tensors[key], state)
            widened[key] = weight.T if model.config.model_type == "gpt2" else weight
        return widened

    config = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", **options)
    with tempfile.TemporaryDirectory() as saved:
        model.save_pretrained(saved)
        loaded = transformers.AutoModelForCausalLM.from_pretrained(saved, quantization_config=config, device_map="cpu")
        write(name, loaded, widen)


def write_fp8(name: str, model: Any, tile: list[int] | None) -> None:
    """Quantize with transformers' own ops: in tiles as DeepSeek-V3 is, or with static scales as Ministral 3 is."""
    settings = transformers.FineGrainedFP8Config(
        weight_block_size=tile,
        activation_scheme="dynamic" if tile else "static",
        modules_to_not_convert=["lm_head", SKIPPED],
    )
    quantizer = SimpleNamespace(quantization_config=settings)

    def quantize(tensors: Tensors, config: dict[str, Any]) -> Tensors:
        config["quantization_config"], widened = settings.to_dict(), {}
        for key in layers(tensors):
            # Those ops take only whole tiles, though published matrices end in short ones.
            rows, columns = tensors[key].shape
            padding = (0, -columns % tile[1], 0, -rows % tile[0]) if tile else (0, 0)
            codes, scales = (
                Fp8Quantize(quantizer).convert({key: torch.nn.functional.pad(tensors[key], padding)}).values()
            )
            if not tile:
                scales = scales.reshape(()).bfloat16()
                tensors[key.removesuffix("weight") + "activation_scale"] = scales.clone()
            tensors[key], tensors[key + "_scale_inv"] = codes[:rows, :columns], scales
            widened[key] = Fp8Dequantize(quantizer)._dequantize_one(codes, scales, torch.float32)[:rows, :columns]
        return widened

    write(name, model, quantize)


def write_compressed(name: str, model: Any, preset: str) -> None:
    """Quantize with one of compressed-tensors' presets, from the extremes of each block."""
    settings = QuantizationConfig(config_groups={preset: ["Linear"]}, ignore=["lm_head", "re:.*k_proj$"])
    apply_quantization_config(model, settings)
    modules = {key + ".weight": module for key, module in model.named_modules() if hasattr(module, "weight_scale")}
    for module in modules.values():
        args, weight = module.quantization_scheme.weights, module.weight.float()
        blocks, whole = weight.unflatten(1, (-1, args.group_size or weight.shape[1])), None
        if hasattr(module, "weight_global_scale"):
            whole = generate_gparam(weight.min(), weight.max())
            module.weight_global_scale.data = whole
            module.input_global_scale.data = whole.clone()
        module.weight_scale.data.copy_(calculate_qparams(blocks.amin(-1), blocks.amax(-1), args, whole)[0])
    scales = {key: module.weight_scale.data.float() for key, module in modules.items()}
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)

    def widen(tensors: Tensors, config: dict[str, Any]) -> Tensors:
        with tempfile.TemporaryDirectory() as saved:
            Path(saved, "config.json").write_text("{}")
            compressor.update_config(saved)
            config |= json.loads(Path(saved, "config.json").read_text())
        widened = {}
        for key, module in modules.items():
            codes = tensors[key if key in tensors else key + "_packed"]
            if key not in tensors:
                codes = unpack_fp4_from_uint8(codes, codes.shape[0], 2 * codes.shape[1], torch.float32)
            args, whole = module.quantization_scheme.weights, tensors.get(key + "_global_scale")
            widened[key] = dequantize(codes, scales[key], args=args, global_scale=whole, dtype=torch.float32)
        return widened

    write(name, model, widen)


def quantize_modelopt(tensors: Tensors, config: dict[str, Any]) -> Tensors:
    """Make the experts NVFP4 and the other layers FP8, under the names that ModelOpt exports."""
    widened, algorithms = {}, {}
    for key in layers(tensors):
        module, weight = key.removesuffix(".weight"), tensors[key].float()
        if ".experts." in key:
            packed, scales, whole = NVFP4QTensor.quantize(weight, 16)
            widened[key] = packed.dequantize(torch.float32, scale=scales, double_scale=whole, block_sizes={-1: 16})
            tensors[key + "_scale_2"], algorithms[module] = whole, {"quant_algo": "NVFP4", "group_size": 16}
        else:
            packed, scales = FP8QTensor.quantize(weight)
            widened[key], algorithms[module] = packed.dequantize(torch.float32, scale=scales), {"quant_algo": "FP8"}
        tensors[key], tensors[key + "_scale"] = packed._quantized_data, scales
        tensors[module + ".input_scale"] = torch.tensor(0.5)
    settings = {
        "quant_algo": "MIXED_PRECISION",
        "quantized_layers": algorithms,
        "exclude_modules": ["lm_head", "*.gate"],
    }
    config["quantization_config"] = convert_hf_quant_config_format({"quantization": settings})
    return widened


def quantize_mxfp4(tensors: Tensors, config: dict[str, Any]) -> Tensors:
    """Pack gpt-oss's experts with ModelOpt, and widen them with transformers."""
    skipped = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
    config["quantization_config"], widened = {"quant_method": "mxfp4", "modules_to_not_convert": skipped}, {}
    for key in [key for key in tensors if key.endswith("_proj")]:
        weight = tensors.pop(key).transpose(1, 2).contiguous()
        packed, scales = MXFP4QTensor.quantize(weight, 32)
        blocks = packed._quantized_data.reshape(*weight.shape[:2], -1, 16)
        tensors[key + "_blocks"], tensors[key + "_scales"] = blocks, scales.reshape(blocks.shape[:-1])
        widened[key] = convert_moe_packed_tensors(blocks, tensors[key + "_scales"], dtype=torch.float32)
    return widened


def main() -> None:
    """Write a model for each format."""
    write_nf4("nf4", new_model("llama"), llm_int8_skip_modules=["lm_head", SKIPPED])
    # Its MLP has more blocks than share one scale of scales.
    wide = new_model("llama", intermediate_size=288)
    write_nf4("nf4-double", wide, bnb_4bit_use_double_quant=True, bnb_4bit_quant_storage=torch.bfloat16)
    write_nf4("nf4-gpt2", new_model("gpt2", hidden_size=32, n_inner=48, max_position_embeddings=64))
    write_fp8("fp8-tiles", new_model("qwen3_moe", **EXPERTS), [32, 32])
    write_fp8("fp8-tensor", new_model("ministral3"), None)
    write_compressed("fp8-rows", new_model("llama"), "FP8_DYNAMIC")
    write_compressed("nvfp4", new_model("llama"), "NVFP4")
    write_compressed("mxfp4-layers", new_model("llama", intermediate_size=32), "MXFP4A16")
    write("modelopt", new_model("qwen3_moe", **EXPERTS), quantize_modelopt)
    write(
        "mxfp4", new_model("gpt_oss", intermediate_size=32, num_local_experts=4, num_experts_per_tok=2), quantize_mxfp4
    )


if __name__ == "__main__":
    main()
