"""Few-step flow models: their description, their steps, their networks and their training.

Time runs from 0 (noise) to 1 (data). `spec`, `plan`, `noise` and `checkpoint` import no torch.
"""
