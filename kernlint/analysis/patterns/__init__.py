"""What rules match with: `flow` follows buffers, `ops` matches operations, and the rest build on them."""
