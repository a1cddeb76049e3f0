from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.core.declaration import releases
from trainfix.core.gate import Gate
from trainfix.patches._changes import Call, Keyword, Name, table_of
from trainfix.patches._changes.row import resolve
from trainfix.patches._changes.stopping import would_stop
from trainfix.patches.datasets._library import NEWEST

datasets = partial(releases, "datasets")
LOADERS = ["datasets.load:load_dataset", "datasets.load:load_dataset_builder"]
EVALUATE = "Install `evaluate`, and call `evaluate.load`."


def option(name: str, when: Gate, of: list[str] = LOADERS, **row: Any) -> Keyword:
    """A loader hands what it does not know to the dataset's config, which refuses it."""
    errors = [f"got an unexpected keyword argument '{name}'", f"doesn't have a '{name}' key"]

    def reaches_the_config(call: Call, value: object) -> bool:
        # A script's own config may take a `token` for some other service.
        is_foreign = isinstance(value, str) and not value.startswith("hf_")
        return name not in call.parameters and not is_foreign and would_stop(ValueError)

    return Keyword(name, of=of, when=when, refused=reaches_the_config, errors=errors, **row)


def choose_checks(call: Call, ignores: object) -> None:
    call.give("verification_mode", "no_checks" if ignores else "all_checks")


def set_caching_enabled(boolean: bool) -> None:
    resolve("datasets:enable_caching" if boolean else "datasets:disable_caching")()


patch = table_of(
    "datasets",
    datasets(fixed="2.16") | datasets(since="3.0", open_through=NEWEST),
    [
        Name("datasets:load_metric", when=datasets(since="3.0"), advice=EVALUATE),
        Name(
            "datasets:set_caching_enabled",
            when=datasets(since="3.0"),
            value=set_caching_enabled,
            advice="Call `enable_caching` or `disable_caching`.",
        ),
        option("use_auth_token", datasets(since="3.0"), harmless=[None], to="token"),
        option(
            "ignore_verifications",
            datasets(since="3.0"),
            LOADERS[:1],
            convert=choose_checks,
            advice='Write `verification_mode="no_checks"` or `"all_checks"`.',
        ),
        option("token", datasets(fixed="2.14"), harmless=[None], to="use_auth_token"),
        option(
            "trust_remote_code",
            datasets(fixed="2.16"),
            harmless=[True, None],
            advice="Before 2.16, a dataset's script is always run. To forbid that, upgrade.",
        ),
    ],
    default_since="0.7.0",
)
