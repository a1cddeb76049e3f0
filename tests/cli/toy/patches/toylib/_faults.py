from trainfix.core.faults import SILENT, Fault, releases

FAULTS = [
    Fault(
        "toylib-lost-mode",
        SILENT,
        releases("toylib", since="2.5", fixed="2.6"),
        "mode() forgets ties",
        "Count them yourself.",
    )
]
