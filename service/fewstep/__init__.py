"""An inference server for few-step flow models."""
