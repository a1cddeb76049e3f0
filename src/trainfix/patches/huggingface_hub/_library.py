DISTRIBUTIONS = ["huggingface_hub"]
NEWEST = "2.9.0"
