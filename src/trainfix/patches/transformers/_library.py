DISTRIBUTIONS = ["transformers"]
NEWEST = "5.27.1"
