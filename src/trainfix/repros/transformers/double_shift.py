"""Compare a model's loss with the cross-entropy of its own logits, aligned here."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import language
from trainfix.repros.jobs.devices import placed
from trainfix.repros.jobs.language import llama, token_loss
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

VISION = {"image_size": 8, "patch_size": 4, **language.SIZES}
TEXT = language.TEXT


def prepare() -> None:
    for folder in ("bert", "git", "vision_encoder_decoder", "vit"):
        importlib.import_module(f"transformers.models.{folder}.modeling_{folder}")


repro = Reproducer(prepare)


def tokens() -> torch.Tensor:
    return placed(language.tokens())


def built(name: str, **options: Any) -> Any:
    return placed(language.build(name, **options)).eval()


def labels() -> torch.Tensor:
    padded = tokens()
    padded[1, -2:] = -100
    return padded


def pictures() -> torch.Tensor:
    return placed(torch.randn(2, 3, 8, 8))


def require_scored(output: Any, logits: torch.Tensor, targets: torch.Tensor) -> str:
    want = token_loss(logits, targets, shifts=False)
    got = {"loss": output.loss.detach()}
    training.require_close(got, {"loss": want.detach()}, 1e-5)
    return training.digest(got)


def require_next_token(model: Any, **inputs: Any) -> str:
    output = model.eval()(input_ids=tokens(), labels=labels(), use_cache=False, **inputs)
    return require_scored(output, output.logits[:, -labels().shape[1] : -1], labels()[:, 1:])


def captioner() -> Any:
    import transformers

    torch.manual_seed(0)
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        transformers.ViTConfig(**VISION), transformers.BertConfig(**TEXT)
    )
    config.decoder_start_token_id, config.pad_token_id = 1, 0
    return placed(transformers.VisionEncoderDecoderModel(config)).eval()


@repro.case("VisionEncoderDecoderModel")
def vision_encoder_decoder(rank: Rank) -> None:
    model = captioner()
    output = model(pictures(), labels=labels())
    require_scored(output, output.logits, labels())
    output = model(pictures(), tokens()[:, :-1], labels=labels()[:, 1:].contiguous())
    require_scored(output, output.logits, labels()[:, 1:])


def git_model() -> Any:
    return built("GitForCausalLM", vision_config=VISION, **TEXT)


@repro.case("GIT")
def git(rank: Rank) -> None:
    model, mask = git_model(), torch.ones_like(labels())
    require_next_token(model, pixel_values=pictures(), attention_mask=mask)


@repro.case("GIT, with labels that the script has moved to undo a shift", healthy=True)
def delayed_labels(rank: Rank) -> str:
    model, ids = git_model(), tokens()
    delayed = torch.nn.functional.pad(labels()[:, 1:-1], (2, 0), value=-100)
    given = {"pixel_values": pictures(), "attention_mask": torch.ones_like(ids)}
    embeddings = model.get_input_embeddings()(ids)
    losses = {
        "tokens": model(ids, labels=delayed, **given).loss,
        "embeddings": model(inputs_embeds=embeddings, labels=delayed, **given).loss,
    }
    return training.digest({name: loss.detach() for name, loss in losses.items()})


@repro.case("JetMoE", when=releases("transformers", since="4.41"))
def jetmoe(rank: Rank) -> None:
    sizes = {name: size for name, size in TEXT.items() if name != "num_attention_heads"}
    options = {"num_key_value_heads": 1, "kv_channels": 8, "aux_loss_coef": 0.0}
    require_next_token(built("JetMoeForCausalLM", **options, **sizes))


@repro.case("Moshi", when=releases("transformers", since="4.46"))
def moshi(rank: Rank) -> None:
    require_next_token(built("MoshiForCausalLM", ffn_dim=16, **TEXT))


@repro.case("Moonshine", when=releases("transformers", since="4.48"))
def moonshine(rank: Rank) -> None:
    layers = {f"{part}_num_hidden_layers": 1 for part in ("encoder", "decoder")}
    sizes = {"vocab_size": language.VOCABULARY, "hidden_size": 64, "intermediate_size": 16}
    options = {"pad_token_id": 0, "initializer_range": 0.5}
    model = built("MoonshineForConditionalGeneration", **options, **layers, **sizes)
    output = model(placed(torch.randn(2, 2000)), labels=labels(), use_cache=False)
    require_scored(output, output.logits, labels())


@repro.case("Florence-2", when=releases("transformers", since="4.56"))
def florence(rank: Rank) -> None:
    text = {"model_type": "bart", "vocab_size": language.VOCABULARY, "d_model": 16, "init_std": 0.5}
    for part in ("encoder", "decoder"):
        text.update({f"{part}_layers": 1, f"{part}_ffn_dim": 16})
    vision = {"embed_dim": [32] * 4, "depths": [1] * 4, "projection_dim": 16}
    model = built("Florence2ForConditionalGeneration", text_config=text, vision_config=vision)
    output = model(tokens(), labels=labels())
    require_scored(output, output.logits, labels())


def embedded(model: Any, ids: torch.Tensor) -> Any:
    return model.decoder.get_input_embeddings()(ids)


@repro.case("decoder inputs that are shifted and embedded")
def shifted_embeddings(rank: Rank) -> None:
    model, targets = captioner(), labels()[:, 1:].contiguous()
    inputs = embedded(model, tokens()[:, :-1])
    output = model(pictures(), decoder_inputs_embeds=inputs, labels=targets)
    require_scored(output, output.logits, targets)


@repro.case("unshifted decoder inputs that are embedded, or partly dropped", healthy=True)
def unshifted_inputs(rank: Rank) -> str:
    model, dropped = captioner(), tokens()
    dropped[:, 2] = 0
    inputs = {
        "decoder_input_ids": dropped,
        "decoder_inputs_embeds": embedded(model, tokens()),
    }
    losses = {
        name: model(pictures(), labels=labels(), **{name: given}).loss.detach()
        for name, given in inputs.items()
    }
    return training.digest(losses)


@repro.case("a causal model, and two ways around the bug", healthy=True)
def healthy(rank: Rank) -> list[str]:
    model = captioner()
    unshifted = model(pictures(), tokens(), labels=labels()).loss.detach()
    vars(model)["_loss_function"] = lambda logits, **_: logits.square().mean()
    own = model(pictures(), labels=labels()).loss.detach()
    return [require_next_token(placed(llama())), training.digest({"ids": unshifted, "own": own})]
