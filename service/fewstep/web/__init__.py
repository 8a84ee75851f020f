"""What is seen in a browser: the playground, and what reports are made of."""
