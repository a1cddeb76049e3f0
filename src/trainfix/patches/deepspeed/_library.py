DISTRIBUTIONS = ["deepspeed"]
NEWEST = "0.20.4"
