"""What installing a package brings with it. Any other package that no file lists is absent."""

from __future__ import annotations

from typing import AbstractSet, Callable, Iterable, Iterator, Sequence

from trainfix.audit.pin import Pin, package_key
from trainfix.core.gate import Placement, releases
from trainfix.core.libraries import known_libraries

# Each row: what is brought, and the packages or "package[extra]" that bring it.
_BROUGHT_BY = {
    "torch": """
        accelerate apex bitsandbytes botorch byteps captum deepspeed detectron2
        fairscale fairseq fastai flash-attn gpytorch kornia liger-kernel lightning
        lightning-fabric megatron-core mmengine monai open-clip-torch openai-whisper optimum peft
        pytorch-ignite pytorch-lightning speechbrain stable-baselines3 tensordict timm torchaudio
        torchdata torchmetrics torchrl torchtext torchtitan torchvision
        ultralytics xformers composer mosaicml sentence-transformers vllm sglang[srt]
    """,
    "transformers": """
        adapters auto-gptq autoawq compressed-tensors flair optimum peft sentence-transformers
        setfit simpletransformers spacy-transformers trl vllm sglang[srt] liger-kernel[transformers]
    """,
    "accelerate": """
        auto-gptq autoawq diffusers[torch] diffusers[training] lm-eval peft trl transformers[all]
        sentence-transformers[train] transformers[deepspeed] transformers[deepspeed-testing]
        transformers[dev] transformers[dev-torch] transformers[torch]
    """,
    "deepspeed": """
        deepspeed-mii lightning[all] lightning[strategies] lightning[pytorch-strategies] openrlhf
        pytorch-lightning[all] pytorch-lightning[strategies] transformers[deepspeed-testing]
        trl[dev]
    """,
    "peft": """
        auto-gptq axolotl llamafactory lm-eval ms-swift openrlhf trl[dev] unsloth unsloth-zoo verl
        xtuner autotrain-advanced diffusers[training]
    """,
    "trl": "autotrain-advanced axolotl llamafactory ms-swift unsloth unsloth-zoo",
    "lightning": "litgpt nemo-toolkit[all] nemo-toolkit[asr] pyannote-audio pytorch-forecasting",
    "pytorch-lightning": "lightning lightning-bolts lightning-flash",
    "tensorboardx": "lightning[extra] lightning[pytorch-extra] pytorch-lightning[extra] ray[tune]",
    "wandb": "accelerate[test-trackers] axolotl openrlhf simpletransformers verl",
    "numpy": "accelerate deepspeed tensorboard tensorboardx transformers",
    "pydantic": "deepspeed",
    "huggingface-hub": "accelerate transformers",
}
# What these releases require, from their metadata. Only bounds that decide some bug are here.
_REQUIRED = [
    (releases("accelerate", since="0.32", fixed="0.34"), "numpy", "<2"),
    (releases("accelerate", since="0.33"), "huggingface-hub", ">=0.21"),
    (releases("accelerate", since="1.3"), "torch", ">=2.0"),
    (releases("transformers", since="4.41"), "huggingface-hub", ">=0.23"),
    (releases("trl", since="0.12"), "accelerate", ">=0.34"),
    (releases("trl", since="0.13"), "transformers", ">=4.46"),
    (releases("trl", since="0.18"), "transformers", ">=4.50"),
    (releases("trl", since="0.20"), "accelerate", ">=1.4"),
    (releases("trl", since="0.20"), "transformers", ">=4.53.2"),
    (releases("trl", since="0.23"), "transformers", ">=4.56.1"),
]
_BRINGS: dict[str, list[str]] = {}
for _brought, _bringers in _BROUGHT_BY.items():
    for _bringer in _bringers.split():
        _BRINGS.setdefault(_bringer, []).append(_brought)


def brought_in(pins: Iterable[Pin], absent: AbstractSet[str]) -> dict[str, Pin]:
    """Each package that these pins bring, however indirectly, and a pin that brings it."""
    libraries = set(map(package_key, known_libraries()))
    found: dict[str, Pin] = {}
    for pin in pins:
        waiting = list(_brought_directly(pin, libraries))
        while waiting:
            package = waiting.pop()
            if package not in found and package not in absent:
                found[package] = pin
                waiting += _BRINGS.get(package, ())
    return found


def bounds_on(
    package: str, versions_of: Callable[[str, Sequence[str]], Sequence[str | None]]
) -> Iterator[Pin]:
    """The limits that the other packages put on this one, whichever of their versions comes."""
    for gate, required, specifier in _REQUIRED:
        if required == package_key(package):
            [[span]] = gate.alternatives
            versions = versions_of(span.package, list(filter(None, [span.since, span.fixed])))
            if {span.place(version) for version in versions} == {Placement.INSIDE}:
                yield Pin(required, specifier, f"required by {gate}")


def _brought_directly(pin: Pin, libraries: AbstractSet[str]) -> Iterator[str]:
    yield from _BRINGS.get(pin.package, ())
    for extra in pin.extras:
        yield from _BRINGS.get(f"{pin.package}[{package_key(extra)}]", ())
        if package_key(extra) in libraries:  # as in anything[deepspeed]
            yield package_key(extra)
