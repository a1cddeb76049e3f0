"""transformers' Trainer, with accelerate, PEFT and DeepSpeed."""
