DISTRIBUTIONS = ["datasets"]
NEWEST = "5.2.0"
