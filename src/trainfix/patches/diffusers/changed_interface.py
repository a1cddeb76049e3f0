from __future__ import annotations

from functools import partial

from trainfix.core.declaration import releases
from trainfix.patches._changes import Module, Name, table_of
from trainfix.patches._dropped import importable
from trainfix.patches.diffusers._checkpointing import OldCheckpointingHook
from trainfix.patches.diffusers._library import NEWEST

diffusers = partial(releases, "diffusers")
MODELS, UTILS, LOADERS = "diffusers.models", "diffusers.utils", "diffusers.loaders"
STAND_INS = "trainfix.patches.diffusers._stand_ins"
# For each release: the package that modules left, the package that they went to, and their names.
MOVES = [
    ("0.12", "diffusers", MODELS, ["modeling_utils"]),
    ("0.12", "diffusers", UTILS, ["hub_utils", "dynamic_modules_utils"]),
    ("0.22", "diffusers", "diffusers.pipelines", ["pipeline_utils"]),
    ("0.25", MODELS, f"{MODELS}.autoencoders", ["vae", "autoencoder_kl", "autoencoder_tiny"]),
    ("0.26", MODELS, f"{MODELS}.unets", ["unet_3d_blocks", "unet_3d_condition"]),
    ("0.26", MODELS, f"{MODELS}.unets", ["unet_motion_model", "unet_spatio_temporal_condition"]),
    ("0.29", MODELS, f"{MODELS}.unets", ["unet_2d", "unet_2d_blocks", "unet_2d_condition"]),
    ("0.29", MODELS, f"{MODELS}.transformers", ["transformer_2d", "dual_transformer_2d"]),
    ("0.29", MODELS, f"{MODELS}.transformers", ["transformer_temporal", "prior_transformer"]),
    ("0.37", MODELS, f"{MODELS}.controlnets", ["controlnet", "controlnet_flux", "controlnet_sd3"]),
]
CROSS_ATTENTION = f"{MODELS}.cross_attention"
USE_PEFT = "Add the adapter with `add_adapter`, and save `get_peft_model_state_dict`."


def moved(target: str, release: str, to: str, advice: str = "") -> Name:
    return Name(target, when=diffusers(since=release), to=to, advice=advice)


patch = table_of(
    "diffusers",
    diffusers(since="0.12", open_through=NEWEST),
    [
        *(
            Module(f"{old}.{name}", when=diffusers(since=release), to=f"{new}.{name}")
            for release, old, new, names in MOVES
            for name in names
        ),
        Module(
            CROSS_ATTENTION,
            when=diffusers(since="0.20"),
            to="trainfix.patches.diffusers._cross_attention",
            advice=f"Import from {MODELS}.attention_processor, with no `Cross` in the names.",
        ),
        # Its successor trains nothing where PEFT is installed.
        importable(
            f"{CROSS_ATTENTION}:LoRACrossAttnProcessor",
            when=diffusers(since="0.20"),
            advice=USE_PEFT,
        ),
        moved(f"{MODELS}.attention:Transformer2DModel", "0.12", "diffusers:Transformer2DModel"),
        moved(
            f"{MODELS}.attention:CrossAttention", "0.15", f"{MODELS}.attention_processor:Attention"
        ),
        moved(f"{MODELS}.attention:AdaGroupNorm", "0.22", f"{MODELS}.normalization:AdaGroupNorm"),
        moved(
            f"{MODELS}.embeddings:PositionNet",
            "0.26",
            f"{MODELS}.embeddings:GLIGENTextBoundingboxProjection",
        ),
        moved(
            f"{MODELS}.embeddings:CaptionProjection",
            "0.25",
            f"{STAND_INS}:CaptionProjection",
            "Use `PixArtAlphaTextProjection`, which has no `y_embedding`.",
        ),
        *(
            moved(f"{UTILS}:{name}", "0.21", f"{UTILS}.torch_utils:{name}")
            for name in ("randn_tensor", "maybe_allow_in_graph", "is_compiled_module")
        ),
        moved(
            f"{UTILS}:apply_forward_hook", "0.21", f"{UTILS}.accelerate_utils:apply_forward_hook"
        ),
        moved(f"{UTILS}:DIFFUSERS_CACHE", "0.25", "huggingface_hub.constants:HF_HUB_CACHE"),
        moved(f"{UTILS}:HF_HUB_OFFLINE", "0.25", "huggingface_hub.constants:HF_HUB_OFFLINE"),
        moved(
            f"{LOADERS}:text_encoder_lora_state_dict",
            "0.24",
            f"{STAND_INS}:text_encoder_lora_state_dict",
            USE_PEFT,
        ),
        *(
            moved(
                f"{LOADERS}:FromOriginal{kind}Mixin",
                release,
                f"{STAND_INS}:FromOriginal{kind}Mixin",
                f"Use {LOADERS}.FromOriginalModelMixin.",
            )
            for kind, release in {"Controlnet": "0.26", "ControlNet": "0.28", "VAE": "0.28"}.items()
        ),
        OldCheckpointingHook(diffusers(since="0.33")),
    ],
    default_since="0.7.0",
    limits="A moved class is today's class. A subclass that calls its dropped methods still stops.",
)
