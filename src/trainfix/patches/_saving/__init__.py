"""What the patches on saving a model share."""
