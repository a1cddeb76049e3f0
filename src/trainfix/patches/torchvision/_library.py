DISTRIBUTIONS = ["torchvision"]
NEWEST = "0.29.2"
