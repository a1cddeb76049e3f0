"""What runs in the stack under test, on its Python."""
