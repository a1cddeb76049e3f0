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
        "In a mixture of experts, `layers_to_transform` takes an expert's number for the layer's",
        "Give `layers_pattern`, or name the modules in full.",
    ),
    Fault(
        "peft-lorafa-scaling",
        SILENT,
        releases("peft", since="0.16", fixed="0.20"),
        "LoRA-FA's optimizer uses one scale for all layers, whatever their own rank and alpha",
    ),
    Fault(
        "peft-rslora-rescaled",
        SILENT,
        releases("peft", since="0.8", fixed="0.18"),
        "`set_scale` and `unscale_layer()` give an rsLoRA adapter the scale of a plain one",
    ),
    Fault(
        "peft-scaled-embedding-dora",
        SILENT,
        releases("peft", since="0.13", fixed="0.18"),
        "DoRA on a scaled embedding, as in Gemma 3, merges into another model than was trained",
        "Serve it unmerged.",
    ),
    Fault(
        "peft-weighted-adapter-patterns",
        SILENT,
        releases("peft", since="0.6", fixed="0.16"),
        "`add_weighted_adapter` gives the sum the first adapter's `alpha_pattern`, so it is scaled "
        "again",
    ),
    Fault(
        "peft-weighted-adapter-sign",
        SILENT,
        releases("peft", since="0.18", fixed="0.19"),
        "`add_weighted_adapter` gives a negative weight's sign to both factors, where it cancels",
        'Use `combination_type="cat"`.',
    ),
]
