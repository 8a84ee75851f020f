"""The HTTP routes. They import no torch."""
