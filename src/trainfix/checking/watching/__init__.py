"""Takes notes inside a rank. It changes no value, draws no random number and joins no collective."""
