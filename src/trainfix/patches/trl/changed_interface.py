from __future__ import annotations

from trainfix.core.declaration import releases
from trainfix.patches._changes import table_of
from trainfix.patches.trl import _config_rows, _length_limits, _name_rows, _ppo_rows, _trainer_rows
from trainfix.patches.trl._library import NEWEST
from trainfix.patches.trl._reference import LOADS_ANEW
from trainfix.patches.trl._sft_texts import HAS_MAX_LENGTH, PREPARES_OTHERWISE

patch = table_of(
    "trl",
    releases("trl", since="0.8.1", open_through=NEWEST, untested_since="0"),
    [
        *_trainer_rows.ROWS,
        *_config_rows.ROWS,
        *_length_limits.ROWS,
        *_ppo_rows.ROWS,
        *_name_rows.ROWS,
    ],
    default_since="0.7.0",
    limits="What a call leaves open is done as the installed release does it: its default "
    "lengths, the EOS that it appends, and from 0.29 the reference of a model that has a trained "
    "adapter. Packing keeps the texts in order, and the last, shorter row. A dropped option that "
    "is assigned to a config afterwards raises no error, and so is not seen. Newer "
    "releases load GRPO's reference from the model's path, and from 0.29 DPO keeps the start of a "
    "long row.",
)
_length_limits.enforce(patch)
patch.asks(_config_rows.CUTS_AT_NONE, LOADS_ANEW, PREPARES_OTHERWISE, HAS_MAX_LENGTH)
