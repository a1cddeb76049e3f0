DISTRIBUTIONS = ["accelerate"]
NEWEST = "1.16.0"
