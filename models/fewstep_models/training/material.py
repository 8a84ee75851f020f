"""Brings a data set into a model's terms: its units, its class numbers and its conditions."""

import numpy as np
import torch

from fewstep_models.data import Data, DataError
from fewstep_models.spec import Spec
from fewstep_models.training.pairs import Pairs


def material(data: Data, spec: Spec) -> Pairs:
    """All of the data, as states. Its `noise` is only a placeholder."""
    states, decoder = data.samples, spec.decoder
    if states.shape[1:] != spec.shape:
        remedy = "; give its latents as an array, or no --data" if decoder and decoder.vae else ""
        raise DataError(
            f"the data's samples have shape {states.shape[1:]}, and the model's {spec.shape}{remedy}"
        )
    if decoder and decoder.kind == "units":
        states = decoder.standardised(states)
    elif states.dtype == np.float64:
        states = states.astype(np.float32)
    found = {name: values.shape[1:] for name, values in data.conditions.items()}
    if found != spec.conditions:
        raise DataError(f"the model takes the conditions {spec.conditions}, and the data has {found}")
    conditions = {name: torch.from_numpy(values) for name, values in data.conditions.items()}
    tensor = torch.from_numpy(np.ascontiguousarray(states))
    labels = data.labels_among(spec.labels) if spec.labels else np.zeros(len(states), np.int64)
    return Pairs(tensor, tensor, torch.from_numpy(labels), conditions)
