DISTRIBUTIONS = ["diffusers"]
NEWEST = "0.44.0"
