"""One folder a library, named as it is imported, and one file a bug."""

# A library that is published twice. Each file in its folder has a `declare(import_name)`.
IMPORT_NAMES = {"lightning": ("lightning", "pytorch_lightning")}
