DISTRIBUTIONS = ["pytorch-lightning"]
NEWEST = "2.6.6"
