"""Turn a Llama-style model's safetensors into an ONNX graph with 8-bit weights, without torch."""

import json
import shutil
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from waypost.errors import SetupError

BLOCK = 32  # Weights that share one scale.
PAGE = 4096  # Tensors start on a page, so that onnxruntime can map them instead of copying them.
EMBEDDING = "model.embed_tokens"
FAMILY = {
    "model_type": "llama",
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_scaling": None,
    "rope_type": "default",
}


def convert(original: Path, target: Path) -> None:
    """Write into `target` all that `Network` reads."""
    config = read_config(original)
    tokenizer = json.loads((original / "tokenizer.json").read_bytes())
    if not {"<|im_start|>", "<|im_end|>"} <= {token["content"] for token in tokenizer["added_tokens"]}:
        raise SetupError("This model is not of the SmolLM2 family: its tokenizer has no ChatML markers.")
    shutil.copyfile(original / "tokenizer.json", target / "tokenizer.json")
    (target / "config.json").write_text(json.dumps(config))
    with (target / "weights.bin").open("wb") as file:
        model = _Graph(config, _map_tensors(original), file).build()
    (target / "model.onnx").write_bytes(model.SerializeToString())


def read_config(folder: Path) -> dict[str, Any]:
    """The model's dimensions. Refuses whatever the graph would silently compute wrongly."""
    config: dict[str, Any] = json.loads((folder / "config.json").read_bytes())
    config |= config.get("rope_parameters") or {}  # Where transformers 5 saves `rope_theta`.
    for key, wanted in FAMILY.items():
        if config.get(key, wanted) != wanted:
            raise SetupError(
                f"This model is not of the SmolLM2 family: its {key} is {config[key]!r}, not {wanted!r}."
                " Serve it with Ollama or another OpenAI-compatible server instead."
            )
    return {"head_dim": config["hidden_size"] // config["num_attention_heads"], **config}


def _map_tensors(folder: Path) -> dict[str, NDArray[Any]]:
    """A safetensors file is the length of a JSON header, that header, and the bytes that it describes."""
    types = {"BF16": TensorProto.BFLOAT16, "F16": TensorProto.FLOAT16, "F32": TensorProto.FLOAT}
    tensors = {}
    for path in folder.glob("*.safetensors"):
        data = np.memmap(path, mode="r")
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        if start > len(data):
            raise ValueError(f"{path.name} holds no weights; it may be a Git LFS pointer")
        header = json.loads(data[8:start].tobytes())
        header.pop("__metadata__", None)
        for name, entry in header.items():
            begin, end = (start + offset for offset in entry["data_offsets"])
            if end > len(data):
                raise ValueError(f"{path.name} is cut short")
            dtype = helper.tensor_dtype_to_np_dtype(types[entry["dtype"]])
            tensors[name.removesuffix(".weight")] = data[begin:end].view(dtype).reshape(entry["shape"])
    return tensors


class _Graph:
    """Builds the graph node by node, streaming its weights to `file` so that memory stays small."""

    def __init__(self, config: dict[str, Any], tensors: dict[str, NDArray[Any]], file: BinaryIO) -> None:
        self.config, self.tensors, self.file = config, tensors, file
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def build(self) -> onnx.ModelProto:
        """From `tokens` and the `past` of each layer, to the logits at the positions named by `rows`."""
        layers = range(self.config["num_hidden_layers"])
        embedding = self.weight(self.tensors[EMBEDDING].astype(np.float16))
        x = self.node("Cast", self.node("Gather", embedding, "tokens"), to=TensorProto.FLOAT)
        rotation = self.rotation()
        for layer in layers:
            x = self.node("Add", x, self.attention(x, layer, rotation))
            x = self.node("Add", x, self.feed_forward(x, f"model.layers.{layer}"))
        x = self.norm(self.node("Gather", x, "rows", axis=1), "model.norm")
        logits = self.linear(x, EMBEDDING if self.config.get("tie_word_embeddings") else "lm_head")

        value = helper.make_tensor_value_info
        slots = [f"{kind}.{layer}" for layer in layers for kind in ("key", "value")]
        shape = [1, self.config["num_key_value_heads"], "capacity", self.config["head_dim"]]
        inputs = [
            value("tokens", TensorProto.INT64, [1, "new"]),
            value("rows", TensorProto.INT64, ["wanted"]),
            value("last", TensorProto.INT32, [1]),
            value("total", TensorProto.INT32, []),
            *(value(f"past.{slot}", TensorProto.FLOAT, shape) for slot in slots),
        ]
        results = [logits, *(f"present.{slot}" for slot in slots)]
        outputs = [value(name, TensorProto.FLOAT, None) for name in results]
        graph = helper.make_graph(self.nodes, "llama", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def attention(self, x: str, layer: int, rotation: list[str]) -> str:
        prefix = f"model.layers.{layer}"
        x = self.norm(x, f"{prefix}.input_layernorm")
        projections = [self.linear(x, f"{prefix}.self_attn.{part}_proj") for part in "qkv"]
        x = self.node(
            "GroupQueryAttention",
            *(*projections, f"past.key.{layer}", f"past.value.{layer}", "last", "total", *rotation),
            domain="com.microsoft",
            num_heads=self.config["num_attention_heads"],
            kv_num_heads=self.config["num_key_value_heads"],
            do_rotary=1,
        )
        self.nodes[-1].output.extend([f"present.key.{layer}", f"present.value.{layer}"])
        return self.linear(x, f"{prefix}.self_attn.o_proj")

    def feed_forward(self, x: str, prefix: str) -> str:
        x = self.norm(x, f"{prefix}.post_attention_layernorm")
        gate, up = self.linear(x, f"{prefix}.mlp.gate_proj"), self.linear(x, f"{prefix}.mlp.up_proj")
        gate = self.node("Mul", gate, self.node("Sigmoid", gate))
        return self.linear(self.node("Mul", gate, up), f"{prefix}.mlp.down_proj")

    def rotation(self) -> list[str]:
        size = self.config["head_dim"]
        frequencies = float(self.config["rope_theta"]) ** -(np.arange(0, size, 2) / size)
        angles = np.outer(np.arange(self.config["max_position_embeddings"]), frequencies)
        return [self.weight(table.astype(np.float32)) for table in (np.cos(angles), np.sin(angles))]

    def norm(self, x: str, name: str) -> str:
        scale = self.weight(self.tensors[name].astype(np.float32))
        return self.node("SimplifiedLayerNormalization", x, scale, epsilon=self.config["rms_norm_eps"])

    def linear(self, x: str, name: str) -> str:
        rows, columns = self.tensors[name].shape
        blocks = self.tensors[name].astype(np.float32).reshape(rows, -1, BLOCK)
        scales = np.maximum(np.abs(blocks).max(axis=2) / 127, np.float32(1e-12))
        quantized = (np.rint(blocks / scales[..., None]) + 128).astype(np.uint8)
        return self.node(
            "MatMulNBits",
            *(x, self.weight(quantized), self.weight(scales)),
            domain="com.microsoft",
            K=columns,
            N=rows,
            bits=8,
            block_size=BLOCK,
            accuracy_level=4,  # Multiply as 8-bit integers, which is what makes this fast.
        )

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{operator}.{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def weight(self, array: NDArray[Any]) -> str:
        self.file.write(bytes(-self.file.tell() % PAGE))
        tensor = TensorProto(
            name=f"weight.{len(self.weights)}",
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=TensorProto.EXTERNAL,
        )
        place = {"location": "weights.bin", "offset": self.file.tell(), "length": array.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.file.write(array.tobytes())
        self.weights.append(tensor)
        return str(tensor.name)
