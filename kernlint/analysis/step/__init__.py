"""One round of the user's loop: its graphs, and with a capture all that happens between them."""
