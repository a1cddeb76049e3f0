"""What stands for code that transformers has dropped. A row imports it when it acts."""
