from trainfix.core.bug import SILENT, Fault, releases

FAULTS = [
    Fault(
        "toylib-lost-mode",
        summary="mode() forgets ties",
        symptoms=[SILENT],
        affects=releases("toylib", since="2.5", fixed="2.6"),
        advice="Count them yourself.",
    )
]
