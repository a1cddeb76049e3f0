from trainfix import SILENT, Patch, releases

patch = Patch(
    "toylib-wrong-median",
    summary="median() gives the first value",
    symptoms=[SILENT],
    cause="It does not sort.",
    fix="Sorts.",
    affects=releases("toylib", since="1.5", fixed="1.6"),
    unpatched="medians were wrong.",
    default=False,
)


@patch.wrap("toylib.order:median")
def sort_first(original, values):
    return sorted(values)[len(values) // 2]
