"""One folder a library, named as it is imported, and one file a bug."""
