"""Lines of text that start at the left of their scene, and leave the rest of it one flat colour."""

import torch
from torch import Tensor


def line_ends(images: Tensor) -> Tensor:
    """`(batch,)`: the number of columns before each image's flat end, and at least 1."""
    varied = (images != images[:, :, :1, -1:]).flatten(1, 2).any(1)
    columns = torch.arange(1, images.shape[3] + 1, device=images.device)
    return (varied * columns).amax(1).clamp(min=1)


def may_trim(tensor: Tensor) -> bool:
    """Whether a shape may follow the values in `tensor`. A GPU would have to wait for them, and a compiled or
    exported graph has one shape."""
    return tensor.is_cpu and not torch.compiler.is_compiling()
