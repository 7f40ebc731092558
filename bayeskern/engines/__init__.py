"""Engines, and the parts from which one is written. Those that plugins register appear here too."""

from functools import partial as _partial

from bayeskern import registry as _registry
from bayeskern.data.targets import Targets
from bayeskern.engines.builtin import Auto, Features, Sparse
from bayeskern.engines.conditional import Conditional
from bayeskern.engines.engine import Engine
from bayeskern.engines.exact import Exact, ExactGP
from bayeskern.engines.layers import sampled
from bayeskern.engines.leave_one_out import LeaveOneOut
from bayeskern.engines.lengthscales import try_shorter_lengthscales
from bayeskern.engines.model import Model
from bayeskern.engines.process import Process
from bayeskern.engines.sites import StandardNormal
from bayeskern.engines.sparse import SparseGP
from bayeskern.engines.stand_ins import StandIns
from bayeskern.engines.task import Task
from bayeskern.training.objective import Objective
from bayeskern.training.run import Run
from bayeskern.training.schedule import Schedule
from bayeskern.workers import agreed

__all__ = [
    "Auto",
    "Conditional",
    "Engine",
    "Exact",
    "ExactGP",
    "Features",
    "LeaveOneOut",
    "Model",
    "Objective",
    "Process",
    "Run",
    "Schedule",
    "Sparse",
    "SparseGP",
    "StandIns",
    "StandardNormal",
    "Targets",
    "Task",
    "agreed",
    "sampled",
    "try_shorter_lengthscales",
]
__getattr__ = _partial(_registry.attribute, "engines")
__dir__ = _partial(_registry.names, "engines", __all__)
