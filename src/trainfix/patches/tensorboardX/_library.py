DISTRIBUTIONS = ["tensorboardX"]
NEWEST = "2.6.5"
