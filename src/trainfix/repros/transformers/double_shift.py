"""Compare a model's loss with the cross-entropy of its own logits, aligned here."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.transformers import _tiny

ONE_LAYER = {"num_hidden_layers": 1, **_tiny.SIZES}
VISION = {"image_size": 8, "patch_size": 4, **ONE_LAYER}
TEXT = {"vocab_size": _tiny.VOCABULARY, "initializer_range": 0.5, **ONE_LAYER}


def prepare() -> None:
    for folder in ("bert", "git", "vision_encoder_decoder", "vit"):
        importlib.import_module(f"transformers.models.{folder}.modeling_{folder}")


repro = Reproducer(prepare)


def labels() -> torch.Tensor:
    padded = _tiny.tokens()
    padded[1, -2:] = -100
    return padded


def pictures() -> torch.Tensor:
    return torch.randn(2, 3, 8, 8)


def require_scored(output: Any, logits: torch.Tensor, targets: torch.Tensor) -> str:
    want = torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
    got = {"loss": output.loss.detach()}
    training.require_close(got, {"loss": want.detach()}, 1e-5)
    return training.digest(got)


def require_next_token(model: Any, **inputs: Any) -> str:
    output = model.eval()(input_ids=_tiny.tokens(), labels=labels(), use_cache=False, **inputs)
    return require_scored(output, output.logits[:, -labels().shape[1] : -1], labels()[:, 1:])


def captioner() -> Any:
    import transformers

    torch.manual_seed(0)
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        transformers.ViTConfig(**VISION), transformers.BertConfig(**TEXT)
    )
    config.decoder_start_token_id, config.pad_token_id = 1, 0
    return transformers.VisionEncoderDecoderModel(config).eval()


@repro.case("VisionEncoderDecoderModel")
def vision_encoder_decoder(rank: Rank) -> None:
    model = captioner()
    output = model(pictures(), labels=labels())
    require_scored(output, output.logits, labels())
    output = model(pictures(), _tiny.tokens()[:, :-1], labels=labels()[:, 1:].contiguous())
    require_scored(output, output.logits, labels()[:, 1:])


def git_model() -> Any:
    from transformers import GitConfig, GitForCausalLM

    torch.manual_seed(0)
    return GitForCausalLM(GitConfig(vision_config=VISION, **TEXT)).eval()


@repro.case("GIT")
def git(rank: Rank) -> None:
    model, mask = git_model(), torch.ones_like(labels())
    require_next_token(model, pixel_values=pictures(), attention_mask=mask)


@repro.case("GIT, with labels that the script has moved to undo a shift", healthy=True)
def delayed_labels(rank: Rank) -> str:
    model, tokens = git_model(), _tiny.tokens()
    delayed = torch.nn.functional.pad(labels()[:, 1:-1], (2, 0), value=-100)
    given = {"pixel_values": pictures(), "attention_mask": torch.ones_like(tokens)}
    embeddings = model.get_input_embeddings()(tokens)
    losses = {
        "tokens": model(tokens, labels=delayed, **given).loss,
        "embeddings": model(inputs_embeds=embeddings, labels=delayed, **given).loss,
    }
    return training.digest({name: loss.detach() for name, loss in losses.items()})


@repro.case("JetMoE", when=releases("transformers", since="4.41"))
def jetmoe(rank: Rank) -> None:
    from transformers import JetMoeConfig, JetMoeForCausalLM

    torch.manual_seed(0)
    sizes = {name: size for name, size in TEXT.items() if name != "num_attention_heads"}
    config = JetMoeConfig(num_key_value_heads=1, kv_channels=8, aux_loss_coef=0.0, **sizes)
    require_next_token(JetMoeForCausalLM(config))


@repro.case("Moshi", when=releases("transformers", since="4.46"))
def moshi(rank: Rank) -> None:
    from transformers import MoshiConfig, MoshiForCausalLM

    torch.manual_seed(0)
    require_next_token(MoshiForCausalLM(MoshiConfig(ffn_dim=16, **TEXT)))


@repro.case("Moonshine", when=releases("transformers", since="4.48"))
def moonshine(rank: Rank) -> None:
    from transformers import MoonshineConfig, MoonshineForConditionalGeneration

    torch.manual_seed(0)
    layers = {f"{part}_num_hidden_layers": 1 for part in ("encoder", "decoder")}
    sizes = {"vocab_size": _tiny.VOCABULARY, "hidden_size": 64, "intermediate_size": 16}
    config = MoonshineConfig(pad_token_id=0, initializer_range=0.5, **layers, **sizes)
    model = MoonshineForConditionalGeneration(config).eval()
    output = model(torch.randn(2, 2000), labels=labels(), use_cache=False)
    require_scored(output, output.logits, labels())


@repro.case("Florence-2", when=releases("transformers", since="4.56"))
def florence(rank: Rank) -> None:
    from transformers import Florence2Config, Florence2ForConditionalGeneration

    torch.manual_seed(0)
    text = {"model_type": "bart", "vocab_size": _tiny.VOCABULARY, "d_model": 16, "init_std": 0.5}
    for part in ("encoder", "decoder"):
        text.update({f"{part}_layers": 1, f"{part}_ffn_dim": 16})
    vision = {"embed_dim": [32] * 4, "depths": [1] * 4, "projection_dim": 16}
    config = Florence2Config(text_config=text, vision_config=vision)
    output = Florence2ForConditionalGeneration(config).eval()(_tiny.tokens(), labels=labels())
    require_scored(output, output.logits, labels())


def embedded(model: Any, tokens: torch.Tensor) -> Any:
    return model.decoder.get_input_embeddings()(tokens)


@repro.case("decoder inputs that are shifted and embedded")
def shifted_embeddings(rank: Rank) -> None:
    model, targets = captioner(), labels()[:, 1:].contiguous()
    inputs = embedded(model, _tiny.tokens()[:, :-1])
    output = model(pictures(), decoder_inputs_embeds=inputs, labels=targets)
    require_scored(output, output.logits, targets)


@repro.case("unshifted decoder inputs that are embedded, or partly dropped", healthy=True)
def unshifted_inputs(rank: Rank) -> str:
    model, dropped = captioner(), _tiny.tokens()
    dropped[:, 2] = 0
    inputs = {
        "decoder_input_ids": dropped,
        "decoder_inputs_embeds": embedded(model, _tiny.tokens()),
    }
    losses = {
        name: model(pictures(), labels=labels(), **{name: given}).loss.detach()
        for name, given in inputs.items()
    }
    return training.digest(losses)


@repro.case("a causal model, and two ways around the bug", healthy=True)
def healthy(rank: Rank) -> list[str]:
    model = captioner()
    unshifted = model(pictures(), _tiny.tokens(), labels=labels()).loss.detach()
    vars(model)["_loss_function"] = lambda logits, **_: logits.square().mean()
    own = model(pictures(), labels=labels()).loss.detach()
    return [require_next_token(_tiny.llama()), training.digest({"ids": unshifted, "own": own})]
