"""Trains a job under DeepSpeed."""
