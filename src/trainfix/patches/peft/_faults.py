"""What PEFT gets wrong, and no patch corrects."""

from trainfix.core.faults import SILENT, Fault, releases

FAULTS = [
    Fault(
        "peft-pattern-keys",
        SILENT,
        releases("peft", since="0.6", fixed="0.14"),
        "A layer that matches different keys of `rank_pattern` and `alpha_pattern` gets the "
        "default alpha. A fix would change what saved adapters mean",
        "Spell a layer's key alike in both.",
    ),
    Fault(
        "peft-expert-as-layer",
        SILENT,
        releases("peft", since="0.8", fixed="0.20"),
        "In a mixture of experts, `layers_to_transform` takes an expert's number for the layer's. "
        "A fix would change which modules saved weights belong to",
        "Give `layers_pattern`, or name the modules in full.",
    ),
]
