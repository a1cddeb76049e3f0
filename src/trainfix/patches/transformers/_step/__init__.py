"""The one owner of Trainer's optimizer step. See docs/trainer-step.md."""
