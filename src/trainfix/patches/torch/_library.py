DISTRIBUTIONS = ["torch", "pytorch", "pytorch-cpu", "pytorch-gpu", "torch-nightly"]
NEWEST = "2.16.0"
