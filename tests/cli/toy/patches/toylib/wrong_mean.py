import os

from trainfix import SILENT, Patch, releases

patch = Patch(
    "toylib-wrong-mean",
    summary="mean() rounds down",
    symptoms=[SILENT],
    cause="It divides with //.",
    fix="Divides with /.",
    affects=releases("toylib", since="1.0", fixed="2.0", untested_since="0.5"),
    unpatched="means were rounded down.",
)


@patch.wrap("toylib:mean")
def divide_exactly(original, values):
    exact = sum(values) / len(values)
    if exact != original(values) and os.environ.get("TOY") != "no trigger":
        patch.trigger()
    return original(values) if os.environ.get("TOY") == "bad fix" else exact
