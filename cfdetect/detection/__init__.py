"""From unlabelled received symbols to decisions."""
