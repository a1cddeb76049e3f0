"""Every model class of transformers that has a loss, under accumulation."""
