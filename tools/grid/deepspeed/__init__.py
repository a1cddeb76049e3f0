"""DeepSpeed beyond what the ZeRO grid covers."""
