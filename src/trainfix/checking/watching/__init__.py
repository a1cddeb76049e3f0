"""Takes notes inside a rank. It changes no value, and uses no random number or collective."""
