from __future__ import annotations

from functools import partial

from trainfix.core.declaration import releases
from trainfix.patches._changes import Keyword, Module, Name, table_of
from trainfix.patches._dropped import importable
from trainfix.patches.huggingface_hub._library import NEWEST

HUB = "huggingface_hub"
hub = partial(releases, HUB)
STAND_INS = "trainfix.patches.huggingface_hub._stand_ins"
CONSTANTS, DOWNLOAD = f"{HUB}.constants", f"{HUB}.file_download"
# The errors that `utils` had before they were gathered in `errors`.
ERRORS = [
    *("HfHubHTTPError", "EntryNotFoundError", "LocalEntryNotFoundError"),
    *("RepositoryNotFoundError", "RevisionNotFoundError", "GatedRepoError", "BadRequestError"),
]
# Each is a method of `HfApi`, and also a function of its module.
METHODS = [
    *("model_info", "dataset_info", "repo_info", "list_repo_files", "list_models", "list_datasets"),
    *("create_repo", "upload_file", "upload_folder", "get_full_repo_name"),
]

patch = table_of(
    HUB,
    hub(open_through=NEWEST),
    [
        *(
            Name(
                f"{module}:cached_download",
                when=hub(since="0.26"),
                to=f"{STAND_INS}:cached_download",
                advice="Use `hf_hub_download`, with the repository and the file's name.",
            )
            for module in (HUB, DOWNLOAD)
        ),
        Name(
            f"{DOWNLOAD}:url_to_filename",
            when=hub(since="0.26"),
            to=f"{STAND_INS}:url_to_filename",
            advice="Use `hf_hub_download`, which returns the path.",
        ),
        *(
            Name(
                f"{module}:HfFolder",
                when=hub(since="1.0"),
                to=f"{STAND_INS}:HfFolder",
                advice="Use `get_token`, `login` and `logout`.",
            )
            for module in (HUB, f"{HUB}.utils", f"{HUB}.hf_api")
        ),
        Name(f"{HUB}:get_token", when=hub(fixed="0.20"), to=f"{HUB}:HfFolder.get_token"),
        Name(
            f"{HUB}:is_offline_mode",
            when=hub(fixed="1.2"),
            to=f"{STAND_INS}:is_offline_mode",
            advice="Read `huggingface_hub.constants.HF_HUB_OFFLINE`.",
        ),
        importable(
            f"{HUB}:Repository",
            when=hub(since="1.0"),
            advice="Use `snapshot_download` and `upload_folder`.",
        ),
        *(
            importable(
                f"{HUB}:{kind}Filter",
                when=hub(since="0.24"),
                advice=f"Give its arguments to `list_{kind.lower()}s`.",
            )
            for kind in ("Model", "Dataset")
        ),
        Keyword(
            "use_auth_token",
            of=[
                f"{DOWNLOAD}:hf_hub_download",
                f"{HUB}._snapshot_download:snapshot_download",
                *(f"{HUB}.hf_api:{owner}{name}" for name in METHODS for owner in ("HfApi.", "")),
            ],
            when=hub(since="1.0"),
            harmless=[None],
            to="token",
        ),
        Keyword(
            "legacy_cache_layout",
            of=f"{DOWNLOAD}:hf_hub_download",
            when=hub(since="0.26"),
            harmless=[False],
            advice="Leave it out, and use the path that the call returns.",
        ),
        Name(f"{CONSTANTS}:HF_HOME", when=hub(fixed="0.19"), to=f"{CONSTANTS}:hf_cache_home"),
        Name(f"{CONSTANTS}:hf_cache_home", when=hub(since="1.0"), to=f"{CONSTANTS}:HF_HOME"),
        Name(
            f"{CONSTANTS}:HF_HUB_CACHE",
            when=hub(fixed="0.19"),
            to=f"{CONSTANTS}:HUGGINGFACE_HUB_CACHE",
        ),
        Module(f"{HUB}.errors", when=hub(fixed="0.22"), to=f"{HUB}.utils"),
        *(
            Name(
                f"{HUB}.errors:{name}",
                when=hub(since="0.22", fixed="0.25"),
                to=f"{HUB}.utils:{name}",
            )
            for name in ERRORS
        ),
        Module(
            f"{HUB}.utils._errors", when=hub(since="0.25"), to=[f"{HUB}.errors", f"{HUB}.utils"]
        ),
        Module(f"{HUB}.utils._token", when=hub(since="0.26"), to=f"{HUB}.utils._auth"),
    ],
    default_since="0.7.0",
    limits="`Repository`, `ModelFilter` and `DatasetFilter` can be imported, and stop with advice "
    "if they are used.",
)
