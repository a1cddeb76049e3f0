import os

from trainfix import SILENT, Patch, releases

patch = Patch(
    "sidelib-wrong-sign",
    summary="sign() is always 1",
    symptoms=[SILENT],
    cause="It ignores its argument.",
    fix="Looks at it.",
    affects=releases("sidelib", fixed="2.0"),
    needs=["toylib-wrong-mean"] if os.environ.get("TOY") == "another bug" else [],
    unpatched="every sign was 1.",
)


@patch.wrap("sidelib:sign")
def look(original, x):
    if x >= 0:
        return original(x)
    patch.trigger()
    return -1
