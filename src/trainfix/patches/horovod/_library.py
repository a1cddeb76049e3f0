DISTRIBUTIONS = ["horovod"]
NEWEST = "0.28.1"
