"""The same work in PyTorch, in each form that its best user would try."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor

from benchmarks import torch_capsnet, torch_em, torch_ordinary
from benchmarks.timing import Contenders, processor

LAYOUTS = {"eager": torch.contiguous_format, "channels-last": torch.channels_last}
FORMS = (*LAYOUTS, "compile")
GRAPH = " as a CUDA graph"
TWINS: dict[str, Callable[[Any, Any], Any]] = {
    "CapsNet": lambda _, params: torch_capsnet.CapsNet(params),
    "MatrixCapsNet": lambda _, params: torch_em.MatrixCapsNet(params),
    "DeepLinear": torch_ordinary.blocks,
    "CNN": torch_ordinary.cnn,
}


def choose_devices(accelerator: bool) -> None:
    """Puts both libraries on the CPU, or on any GPU, and says where they are."""
    if not accelerator:
        jax.config.update("jax_platforms", "cpu")
    place = f"{processor()}, {torch.get_num_threads()} threads"
    if jax.default_backend() == "gpu" and torch.cuda.is_available():
        torch.set_default_device("cuda")
        torch.set_float32_matmul_precision("high")  # TF32, which is JAX's default there
        torch.backends.cudnn.benchmark = True
        place = torch.cuda.get_device_name()
    elif jax.default_backend() != "cpu":
        place = f"capsjax on {jax.devices()[0].device_kind}, but PyTorch on {place}"
    print(f"{place}, jax {jax.__version__}, torch {torch.__version__}", flush=True)


def on_gpu() -> bool:
    return torch.get_default_device().type == "cuda"


def as_graphs(calls: Contenders) -> Contenders:
    """On a GPU, records each call's kernels as one CUDA graph, so that Python costs nothing."""

    def recorded(call: Callable[[], Any]) -> Callable[[], Any]:
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):  # as PyTorch's manual asks, to compile and to choose kernels
                call()
        with torch.cuda.graph(graph, stream=stream):
            result = call()
        return lambda: (graph.replay(), result, call)[1]  # `call` keeps its tensors alive

    return {name + GRAPH: recorded(x) for name, x in calls.items()} if on_gpu() else calls


def _images(x: np.ndarray, form: str) -> Tensor:
    layout = LAYOUTS.get(form, torch.channels_last)
    return torch.tensor(x).permute(0, 3, 1, 2).clone(memory_format=layout)


def _twin(model: Any, params: Any, form: str) -> Any:
    twin = TWINS[type(model).__name__](model, params)
    for layer in twin.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.to(memory_format=LAYOUTS.get(form, torch.channels_last))
    return twin


def maybe_compiled(function: Callable[..., Tensor], form: str) -> Callable[..., Tensor]:
    return torch.compile(function, dynamic=False) if form.startswith("compile") else function


def training(
    model: Any, params: Any, images: np.ndarray, labels: np.ndarray, forms: tuple[str, ...] = FORMS
) -> Contenders:
    """A model in bfloat16 gets a twin under autocast."""
    halved = np.dtype(model.dtype).itemsize == 2
    twins = {form: _twin(model, params, form) for form in forms}

    def contender(form: str) -> Callable[[], Tensor]:
        twin = twins[form]
        turned = isinstance(twin, torch_ordinary.Ordinary)
        x = _images(images[:, ::-1, ::-1].copy() if turned else images, form)
        y = torch.tensor(labels)
        adam = torch.optim.Adam(twin.parameters(), 1e-4, fused=True, capturable=on_gpu())
        loss = maybe_compiled(twin.loss, form)

        def step() -> Tensor:
            adam.zero_grad()
            with torch.autocast(x.device.type, torch.bfloat16, halved, cache_enabled=False):
                value = loss(x, y)
            value.backward()
            adam.step()
            return value.detach()

        return step

    steps = as_graphs({form: contender(form) for form in forms})
    for form, twin in twins.items():  # recording has trained them
        twin.load_state_dict(_twin(model, params, form).state_dict())
    return steps


def inference(model: Any, params: Any, images: np.ndarray) -> Contenders:
    def contender(form: str) -> Callable[[], Tensor]:
        twin = _twin(model, params, form)
        scores = maybe_compiled(lambda x: torch.linalg.vector_norm(twin(x), dim=-1), form)
        return partial(torch.inference_mode()(scores), _images(images, form))

    return as_graphs({form: contender(form) for form in FORMS})
