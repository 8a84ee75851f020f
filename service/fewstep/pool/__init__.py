"""The engines, as the front sees them: it starts, feeds and replaces them. It imports no torch."""
