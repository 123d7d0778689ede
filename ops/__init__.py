"""Pure forward/backward pairs on arrays, and the registry that picks a kernel."""

import sys

# nnfront may have loaded this folder under a private name. There must be only one registry.
if __name__ != "_nnfront_ops" and "_nnfront_ops" in sys.modules:
    sys.modules[__name__] = sys.modules["_nnfront_ops"]
else:
    from ._activation import *  # noqa: F403
    from ._checks import *  # noqa: F403
    from ._convolution import *  # noqa: F403
    from ._im2col import *  # noqa: F403
    from ._linear import *  # noqa: F403
    from ._loss import *  # noqa: F403
    from ._normalization import *  # noqa: F403
    from ._op import *  # noqa: F403
    from ._padding import *  # noqa: F403
    from ._pooling import *  # noqa: F403
    from ._recurrent import *  # noqa: F403
    from ._registry import *  # noqa: F403
    from ._resize import *  # noqa: F403
