"""Lightning, under the name `lightning`."""
