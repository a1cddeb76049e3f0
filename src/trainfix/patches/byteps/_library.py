DISTRIBUTIONS = ["byteps"]
NEWEST = "0.2.5"
