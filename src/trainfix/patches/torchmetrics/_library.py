DISTRIBUTIONS = ["torchmetrics"]
NEWEST = "1.9.0"
