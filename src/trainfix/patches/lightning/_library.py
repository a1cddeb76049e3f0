DISTRIBUTIONS = ["lightning"]
NEWEST = "2.6.6"
