"""Rows for the configs' fields."""

from __future__ import annotations

from typing import Any

from trainfix.patches._changes import ANY, Attribute, Call, Keyword, Row
from trainfix.patches.trl._places import NEW_SFT, before, constructors, since
from trainfix.patches.trl._reference import OlderKeyword
from trainfix.patches.trl._sft_texts import BUFFER_SIZES

SFT, DPO, GRPO = (constructors("Config", method) for method in ("SFT", "DPO", "GRPO"))
SFT_CLASS, MODEL_CLASS = "trl.trainer.sft_config:SFTConfig", "trl.trainer.model_config:ModelConfig"
MODEL = f"{MODEL_CLASS}.__init__"

NEWER_SFT_SWITCHES = {
    "padding_free": "0.16",
    "completion_only_loss": "0.17",
    "activation_offloading": "0.18",
    "assistant_only_loss": "0.19",
}
# Dropped in 0.29: the values that change nothing, and what to write for another.
DROPPED_FROM_DPO: dict[str, tuple[Any, type, str]] = {
    "generate_during_eval": ([None, False], bool, "Use LogCompletionsCallback."),
    "reference_free": ([None, False], bool, "Use trl.experimental.cpo, which has no reference."),
    "force_use_ref_model": (ANY, bool, ""),  # a `ref_model` is always used now
    "label_pad_token_id": ([None, -100], int, "Leave it out: the trainer makes no labels."),
    "rpo_alpha": ([None], float, 'Add "sft" to `loss_type`, with its weight in `loss_weights`.'),
    "ref_model_init_kwargs": ([None], str, "Load the reference, and give it as `ref_model`."),
    "model_adapter_name": ([None], str, 'Train the adapter that is named "default".'),
    "ref_adapter_name": ([None], str, "Leave it out: the trainer copies the adapter itself."),
    "use_logits_to_keep": (ANY, bool, ""),
}
CUTS_AT_NONE = before(NEW_SFT)


def _as_max_length(call: Call, length: int | None) -> None:
    """Packing kept the whole of a long text then. The default is now to cut it short."""
    if length is not None:
        call.give("max_length", length)
    is_parsed = all(map(call.has, call.parameters))  # a parser of flags gives the defaults too
    is_default = call.get("packing_strategy") == "bfd" and is_parsed
    is_chosen = call.has("packing_strategy") and not is_default
    if (call.get("packing") or call.get("eval_packing")) and not is_chosen:
        call.set("packing_strategy", "wrapped")


def _as_max_seq_length(call: Call, length: int | None) -> None:
    if length is None and CUTS_AT_NONE.covers_installed():
        call.refuse("This release cuts every text. Give a `max_seq_length` that none exceeds.")
    call.give("max_seq_length", length)


ROWS: list[Row] = [
    Keyword(
        "max_seq_length",
        of=SFT,
        when=since("0.20"),
        convert=_as_max_length,
        flag=int,
        advice="Write `max_length` for `max_seq_length`.",
    ),
    Attribute(f"{SFT_CLASS}.max_seq_length", when=since("0.20"), to="max_length"),
    Keyword(
        "max_length",
        of=SFT,
        when=before("0.16"),
        convert=_as_max_seq_length,
        flag=int,
        advice="Write `max_seq_length` for `max_length`.",
    ),
    Attribute(f"{SFT_CLASS}.max_length", when=before("0.16"), to="max_seq_length"),
    # The trainer had ignored these since 0.15.
    *(
        Keyword(name, of=SFT, when=since("0.18"), harmless=ANY, keep=True, flag=kind)
        for name, kind in zip(BUFFER_SIZES, (int, int, float))
    ),
    Keyword(
        "use_liger",
        of=SFT,
        when=since("0.18"),
        harmless=[None, False],
        to="use_liger_kernel",
        keep=True,
        flag=bool,
    ),
    *(
        Keyword(
            name,
            of=SFT,
            when=before(release),
            harmless=[False],
            keep=True,
            flag=bool,
            advice=f"It needs TRL {release}.",
        )
        for name, release in NEWER_SFT_SWITCHES.items()
    ),
    OlderKeyword(
        "max_target_length",
        of=DPO,
        when=since("0.14"),
        harmless=[None],
        convert=lambda call, length: call.give("max_completion_length", length),
        flag=int,
        advice="Write `max_completion_length` for `max_target_length`.",
    ),
    OlderKeyword(
        "is_encoder_decoder", of=DPO, when=since("0.15"), harmless=ANY, keep=True, flag=bool
    ),
    OlderKeyword("padding_value", of=DPO, when=since("0.26"), harmless=ANY, keep=True, flag=int),
    *(
        OlderKeyword(
            name, of=DPO, when=since("0.29"), harmless=off, keep=True, flag=kind, advice=advice
        )
        for name, (off, kind, advice) in DROPPED_FROM_DPO.items()
    ),
    OlderKeyword(
        "use_liger_loss",
        of=[*GRPO, *DPO],
        when=since("0.28"),
        harmless=[None, False],
        to="use_liger_kernel",
        keep=True,
        flag=bool,
    ),
    # These had been ignored since 0.16, which moved vLLM to a server.
    *(
        Keyword(
            name,
            of=GRPO,
            when=since("0.18"),
            harmless=[None, "auto"],
            keep=True,
            advice='Give it to `trl vllm-serve`, or write `vllm_mode="colocate"`.',
        )
        for name in ("vllm_device", "vllm_dtype", "vllm_max_model_len")
    ),
    Keyword("torch_dtype", of=MODEL, when=since("0.27"), harmless=[None], to="dtype", keep=True),
    Attribute(f"{MODEL_CLASS}.torch_dtype", when=since("0.27"), to="dtype"),
    Keyword("dtype", of=MODEL, when=before("0.23"), to="torch_dtype"),
    Attribute(f"{MODEL_CLASS}.dtype", when=before("0.23"), to="torch_dtype"),
]
