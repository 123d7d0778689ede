"""torch.nn's way of building models, compiled by JAX."""

from . import functional as functional
from . import init as init
from . import optim as optim
from . import utils as utils
from ._capture import capture as capture
from ._cells import Buffer as Buffer
from ._cells import Parameter as Parameter
from ._containers import ModuleDict as ModuleDict
from ._containers import ModuleList as ModuleList
from ._containers import ParameterDict as ParameterDict
from ._containers import ParameterList as ParameterList
from ._containers import Sequential as Sequential
from ._layers.activation import *  # noqa: F403
from ._layers.attention import *  # noqa: F403
from ._layers.conv import *  # noqa: F403
from ._layers.distance import *  # noqa: F403
from ._layers.dropout import *  # noqa: F403
from ._layers.embedding import *  # noqa: F403
from ._layers.linear import *  # noqa: F403
from ._layers.loss import *  # noqa: F403
from ._layers.normalization import *  # noqa: F403
from ._layers.padding import *  # noqa: F403
from ._layers.parallel import *  # noqa: F403
from ._layers.pooling import *  # noqa: F403
from ._layers.recurrent import *  # noqa: F403
from ._layers.resize import *  # noqa: F403
from ._module import Module as Module
from ._ops import ops as ops
from ._optimizer import Optimizer as Optimizer
from ._random import get_rng_state as get_rng_state
from ._random import manual_seed as manual_seed
from ._random import next_key as next_key
from ._random import set_rng_state as set_rng_state
from ._saving import load as load
from ._saving import save as save
from ._transforms.function import Function as Function
from ._transforms.functionalize import functionalize as functionalize
from ._transforms.grad import backward as backward
from ._transforms.grad import grad as grad
from ._transforms.grad import value_and_grad as value_and_grad
from ._transforms.grad_mode import no_grad as no_grad
from ._transforms.jit import jit as jit
