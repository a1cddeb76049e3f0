"""What stands for the things that a release of torch lacks. Each is loaded only when it is used."""
