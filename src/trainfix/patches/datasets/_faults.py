"""What stops code for an older datasets, and no patch corrects."""

from trainfix.core.bug import CRASH, Fault, occasional, releases
from trainfix.patches.datasets._library import NEWEST

FAULTS = [
    Fault(
        "datasets-loading-script",
        summary="A dataset that has a loading script is refused",
        symptoms=[CRASH],
        affects=releases("datasets", since="4.0", open_through=NEWEST),
        meets=occasional("a dataset with a loading script"),
        errors=["Dataset scripts are no longer supported, but found"],
        advice='Load its Parquet copy with `revision="refs/convert/parquet"`, or its files with '
        '`load_dataset("json", data_files=...)`, or install datasets==3.6.0.',
    )
]
