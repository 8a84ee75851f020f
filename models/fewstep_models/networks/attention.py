from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def attend(qkv: Tensor, heads: int) -> Tensor:
    """(B, tokens, 3·width), ordered as [query, key, value][head][channel], to (B, tokens, width)."""
    query, key, value = qkv.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
