"""From the fields of a request to its samples, whichever route it came by."""
