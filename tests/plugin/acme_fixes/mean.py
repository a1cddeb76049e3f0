from trainfix import SILENT, Patch, releases

patch = Patch(
    "acmelib-mean-rounds-down",
    summary="mean() rounds down",
    symptoms=[SILENT],
    cause="It divides with //.",
    fix="Adds the remainder back.",
    affects=releases("acmelib", since="1.0", fixed="1.3"),
    unpatched="means were rounded down.",
    reproducer="acme_fixes.mean_repro",
)


@patch.wrap("acmelib:mean")
def add_remainder(original, values):
    remainder = sum(values) % len(values)
    if remainder:
        patch.trigger()
    return original(values) + remainder / len(values)
