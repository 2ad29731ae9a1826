"""Writes a Llama-shaped model with SmolLM's tokenizer as the GGUF file that llama.cpp reads.

Usage: to_gguf.py FOLDER FILE. The folder is as the model's makers publish it, with weights in bfloat16.
llama.cpp's own converter needs PyTorch, though all that it does to such a model is rename and reorder.
"""

import json
import struct
import sys
from pathlib import Path
from typing import Any

ALIGNMENT = 32
FLOAT32, BFLOAT16 = 0, 30
NORMAL_TOKEN, CONTROL_TOKEN = 1, 3
NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
}


def string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def typed(value: Any) -> bytes:
    """A value after the number of its type."""
    if isinstance(value, str):
        return struct.pack("<I", 8) + string(value)
    if isinstance(value, int):
        return struct.pack("<II", 4, value)
    if isinstance(value, float):
        return struct.pack("<If", 6, value)
    if isinstance(value[0], str):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(string, value))
    return struct.pack(f"<IIQ{len(value)}i", 9, 5, len(value), *value)


def metadata(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    control = {token["content"] for token in tokenizer["added_tokens"]}
    template = json.loads((folder / "tokenizer_config.json").read_bytes())[
        "chat_template"
    ]
    return {
        "general.architecture": "llama",
        "llama.block_count": config["num_hidden_layers"],
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "llama.rope.freq_base": float(config["rope_theta"]),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [
            CONTROL_TOKEN if it in control else NORMAL_TOKEN for it in tokens
        ],
        "tokenizer.ggml.merges": tokenizer["model"]["merges"],
        "tokenizer.ggml.bos_token_id": config["bos_token_id"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
        "tokenizer.chat_template": template,
    }


def interleave(data: bytes, rows: int, head: int) -> bytes:
    """llama.cpp rotates neighbouring rows of a head together, where Transformers pairs its two halves."""
    width = len(data) // rows
    order = (
        row - row % head + row % head // 2 + row % 2 * (head // 2)
        for row in range(rows)
    )
    return b"".join(data[row * width : (row + 1) * width] for row in order)


def convert(folder: Path) -> list[bytes]:
    config = json.loads((folder / "config.json").read_bytes())
    weights = (folder / "model.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", weights)[0]
    tensors = json.loads(weights[8:start])
    tensors.pop("__metadata__", None)
    fields = metadata(folder, config)
    head = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(fields))
    head += b"".join(string(name) + typed(value) for name, value in fields.items())
    blocks: list[bytes] = []
    for source, tensor in tensors.items():
        first, last = tensor["data_offsets"]
        data, shape, kind = (
            weights[start + first : start + last],
            tensor["shape"],
            BFLOAT16,
        )
        words = source.split(".")
        name = NAMES[words[-2]]
        if name in ("attn_q", "attn_k"):
            data = interleave(
                data, shape[0], config["hidden_size"] // config["num_attention_heads"]
            )
        elif len(shape) == 1:
            data, kind = (
                b"".join(b"\0\0" + data[at : at + 2] for at in range(0, len(data), 2)),
                FLOAT32,
            )
        head += string(
            f"blk.{words[2]}.{name}.weight"
            if words[1] == "layers"
            else f"{name}.weight"
        )
        head += struct.pack(
            f"<I{len(shape)}QIQ",
            len(shape),
            *reversed(shape),
            kind,
            sum(map(len, blocks)),
        )
        blocks.append(data + bytes(-len(data) % ALIGNMENT))
    return [head + bytes(-len(head) % ALIGNMENT), *blocks]


if __name__ == "__main__":
    with open(sys.argv[2], "wb") as file:
        file.writelines(convert(Path(sys.argv[1])))
