"""Every patch of the package, except those that the command adds."""

from ._compile.patches import PATCHES as COMPILE
from ._cuda.patches import PATCHES as CUDA
from ._distributed.patches import PATCHES as DISTRIBUTED
from ._inference.patches import PATCHES as INFERENCE
from ._serialization.patches import PATCHES as SERIALIZATION
from ._tensors.patches import PATCHES as TENSORS

PATCHES = [*TENSORS, *CUDA, *COMPILE, *DISTRIBUTED, *SERIALIZATION, *INFERENCE]
