"""Small programs that were written for older releases of diffusers."""

from __future__ import annotations

import importlib
import os
from typing import Any

import diffusers
import torch

from trainfix.core.gate import Gate, releases
from trainfix.patches.diffusers.changed_interface import (
    CROSS_ATTENTION,
    LOADERS,
    MODELS,
    UTILS,
    patch,
)
from trainfix.repros.changes import Examples
from trainfix.repros.kit.reproducer import Rank

examples = Examples(patch)
# For each moved module: something that it defines, and a release that has that.
DEFINED = {
    "modeling_utils": ("ModelMixin", "0.11"),
    "hub_utils": ("http_user_agent", "0.11"),
    "dynamic_modules_utils": ("get_class_from_dynamic_module", "0.11"),
    "pipeline_utils": ("DiffusionPipeline", "0.11"),
    "models.vae": ("DiagonalGaussianDistribution", "0.11"),
    "models.autoencoder_kl": ("AutoencoderKL", "0.12"),
    "models.autoencoder_tiny": ("AutoencoderTiny", "0.20"),
    "models.unet_3d_blocks": ("CrossAttnDownBlock3D", "0.15"),
    "models.unet_3d_condition": ("UNet3DConditionModel", "0.15"),
    "models.unet_motion_model": ("UNetMotionModel", "0.22"),
    "models.unet_spatio_temporal_condition": ("UNetSpatioTemporalConditionModel", "0.24"),
    "models.unet_2d": ("UNet2DModel", "0.11"),
    "models.unet_2d_blocks": ("get_down_block", "0.11"),
    "models.unet_2d_condition": ("UNet2DConditionOutput", "0.11"),
    "models.transformer_2d": ("Transformer2DModelOutput", "0.12"),
    "models.dual_transformer_2d": ("DualTransformer2DModel", "0.12"),
    "models.transformer_temporal": ("TransformerTemporalModel", "0.15"),
    "models.prior_transformer": ("PriorTransformer", "0.11"),
    "models.controlnet": ("ControlNetConditioningEmbedding", "0.14"),
    "models.controlnet_flux": ("FluxControlNetModel", "0.31"),
    "models.controlnet_sd3": ("SD3ControlNetModel", "0.29"),
}


def since(release: str) -> Gate:
    return releases("diffusers", since=release)


def declare(module: str, name: str, release: str) -> None:
    @examples.of(f"diffusers.{module}", gives=(name, module.split(".")[-1]), where=since(release))
    def moved(rank: Rank) -> Any:
        found = getattr(importlib.import_module(f"diffusers.{module}"), name)
        return found.__name__, found.__module__.split(".")[-1]


for module, defined in DEFINED.items():
    declare(module, *defined)


def mean_of_values(attention: Any) -> Any:
    """With no queries, it attends to every position alike."""
    for layer in (attention.to_v, attention.to_out[0]):
        torch.nn.init.eye_(layer.weight)
    for weight in (attention.to_q.weight, attention.to_out[0].bias):
        torch.nn.init.zeros_(weight)
    return attention(torch.tensor([[[1.0, 2.0], [3.0, 6.0]]]))[0, 0].tolist()


@examples.of(CROSS_ATTENTION, gives=[2, 4], where=since("0.12"))
def attention_module(rank: Rank) -> Any:
    from diffusers.models.cross_attention import CrossAttention, CrossAttnProcessor

    return mean_of_values(CrossAttention(2, heads=1, dim_head=2, processor=CrossAttnProcessor()))


@examples.of(
    CROSS_ATTENTION,
    f"{CROSS_ATTENTION}.LoRACrossAttnProcessor",
    gives=4,
    where=since("0.14"),
    is_refused=True,
)
def lora_processor(rank: Rank) -> Any:
    from diffusers.models.cross_attention import LoRACrossAttnProcessor

    return LoRACrossAttnProcessor(8).rank


@examples.of(f"{MODELS}.attention.CrossAttention", gives=[2, 4])
def attention_class(rank: Rank) -> Any:
    from diffusers.models.attention import CrossAttention

    return mean_of_values(CrossAttention(2, heads=1, dim_head=2))


@examples.of(f"{MODELS}.attention.Transformer2DModel")
def transformer(rank: Rank) -> Any:
    from diffusers.models.attention import Transformer2DModel

    return Transformer2DModel is diffusers.Transformer2DModel


def shapes(model: Any) -> dict[str, list[int]]:
    state = model.state_dict().items()
    return {name: list(weight.shape) for name, weight in state if not name.endswith("bias")}


@examples.of(
    f"{MODELS}.attention.AdaGroupNorm", gives={"linear.weight": [8, 3]}, where=since("0.14")
)
def group_norm(rank: Rank) -> Any:
    from diffusers.models.attention import AdaGroupNorm

    return shapes(AdaGroupNorm(3, 4, 2))


@examples.of(f"{MODELS}.embeddings.PositionNet", gives=([512, 67], [5, 512]), where=since("0.20"))
def position_net(rank: Rank) -> Any:
    from diffusers.models.embeddings import PositionNet

    found = shapes(PositionNet(3, 5))
    return found["linears.0.weight"], found["linears.4.weight"]


@examples.of(
    f"{MODELS}.embeddings.CaptionProjection",
    gives=({"y_embedding": [120, 1], "linear_1.weight": [1, 1], "linear_2.weight": [1, 1]}, 2.9546),
    where=since("0.22"),
)
def captions(rank: Rank) -> Any:
    from diffusers.models.embeddings import CaptionProjection

    projection = CaptionProjection(1, 1)
    for weight in projection.parameters():
        torch.nn.init.ones_(weight)
    return shapes(projection), round(projection(torch.ones(1)).item(), 4)


@examples.of(
    *(f"{UTILS}.{name}" for name in ("randn_tensor", "maybe_allow_in_graph", "is_compiled_module")),
    f"{UTILS}.apply_forward_hook",
    gives=[True, False, True, 3],
    where=since("0.19"),
)
def torch_helpers(rank: Rank) -> Any:
    from diffusers.utils import (
        apply_forward_hook,
        is_compiled_module,
        maybe_allow_in_graph,
        randn_tensor,
    )

    noise = randn_tensor((2,), generator=torch.Generator().manual_seed(0))
    is_same = noise.equal(torch.randn(2, generator=torch.Generator().manual_seed(0)))
    kind = type("Block", (torch.nn.Module,), {"encode": apply_forward_hook(lambda self: 3)})
    return [
        is_same,
        is_compiled_module(kind()),
        maybe_allow_in_graph(kind) is kind,
        kind().encode(),
    ]


@examples.of(f"{UTILS}.DIFFUSERS_CACHE", f"{UTILS}.HF_HUB_OFFLINE", where=since("0.19"))
def hub_constants(rank: Rank) -> Any:
    from diffusers.utils import DIFFUSERS_CACHE, HF_HUB_OFFLINE
    from huggingface_hub import constants

    is_same_cache = os.path.normpath(DIFFUSERS_CACHE) == os.path.normpath(constants.HF_HUB_CACHE)
    return is_same_cache and HF_HUB_OFFLINE is constants.HF_HUB_OFFLINE


@examples.of(
    f"{LOADERS}.text_encoder_lora_state_dict",
    gives=[f"{part}_proj.lora_linear_layer.weight" for part in ("k", "out", "q", "v")],
    where=since("0.23") & releases("diffusers", fixed="0.25"),
)
def text_encoder_lora(rank: Rank) -> Any:
    from diffusers.loaders import text_encoder_lora_state_dict
    from transformers import CLIPTextConfig, CLIPTextModel

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 4}
    encoder = CLIPTextModel(CLIPTextConfig(**sizes))
    for projection in encoder.text_model.encoder.layers[0].self_attn.children():
        projection.lora_linear_layer = torch.nn.Linear(1, 1, bias=False)
    prefix = "text_model.encoder.layers.0.self_attn."
    return sorted(name.replace(prefix, "") for name in text_encoder_lora_state_dict(encoder))


def gives_its_loader(mixin: Any, model: Any) -> Any:
    return issubclass(model, mixin) and "from_single_file" in vars(mixin)


@examples.of(f"{LOADERS}.FromOriginalControlnetMixin", where=since("0.19"))
def first_controlnet_mixin(rank: Rank) -> Any:
    from diffusers.loaders import FromOriginalControlnetMixin

    return gives_its_loader(FromOriginalControlnetMixin, diffusers.ControlNetModel)


@examples.of(f"{LOADERS}.FromOriginalControlNetMixin", where=since("0.26"))
def second_controlnet_mixin(rank: Rank) -> Any:
    from diffusers.loaders import FromOriginalControlNetMixin

    return gives_its_loader(FromOriginalControlNetMixin, diffusers.ControlNetModel)


@examples.of(f"{LOADERS}.FromOriginalVAEMixin", where=since("0.19"))
def vae_mixin(rank: Rank) -> Any:
    from diffusers.loaders import FromOriginalVAEMixin

    return gives_its_loader(FromOriginalVAEMixin, diffusers.AutoencoderKL)


@examples.of(
    "def ModelMixin._set_gradient_checkpointing(module, value)",
    gives=([2, 1, 1, 1], True),
    where=since("0.29"),
)
def checkpointing(rank: Rank) -> Any:
    """Only the block that the override picks runs a second time, and the gradients are the same."""
    from diffusers.models.unets.unet_2d_blocks import DownBlock2D

    class Model(diffusers.ModelMixin):
        _supports_gradient_checkpointing = True

        def _set_gradient_checkpointing(self, module: Any, value: bool = False) -> None:
            if module is self.blocks[0]:
                module.gradient_checkpointing = value

    model, calls = Model(), []
    model.blocks = torch.nn.ModuleList(DownBlock2D(2, 2, 1, resnet_groups=1) for _ in range(2))
    for block in model.blocks:
        block.resnets[0].register_forward_pre_hook(lambda resnet, _: calls.append(resnet))
    counts, gradients = [], []
    for switch in (model.enable_gradient_checkpointing, model.disable_gradient_checkpointing):
        switch()
        calls.clear()
        inputs = hidden = torch.arange(32.0).view(1, 2, 4, 4).requires_grad_()
        for block in model.blocks:
            hidden, _ = block(hidden, torch.ones(1, 1))
        gradients += torch.autograd.grad(hidden.sum(), inputs)
        counts += [calls.count(block.resnets[0]) for block in model.blocks]
    return counts, torch.equal(*gradients)


repro = examples.reproducer(lambda: (diffusers.DiffusionPipeline, diffusers.UNet2DConditionModel))
