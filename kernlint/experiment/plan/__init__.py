"""`kernlint plan`: how large a value of the command fits on a card, from a few captures."""
