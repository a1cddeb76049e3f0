"""The part that runs inside a stack, and so on any Python from 3.7."""
