"""Lightning's grid, under the name `pytorch_lightning`."""
