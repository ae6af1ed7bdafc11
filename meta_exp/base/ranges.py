"""Types with ranges. The config is checked against the annotations of the constructor that it names."""

import math
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le, Lt

Count = Annotated[int, Ge(1)]
Natural = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0), Lt(math.inf)]
Fraction = Annotated[float, Ge(0), Le(1)]
WindowShare = Annotated[float, Ge(0.25), Le(1)]  # of each side of an image
InnerSteps = Annotated[int, Ge(1), Le(10_000)]

Column = str | int | None  # its name in a table. Hydra reads a name such as 1 as a number.
QueryNorm = Literal["batch", "support"]
Split = Literal["train", "val", "test"]
Metric = str  # the name of an objective: "accuracy", "mse", "return" or that of a user's own
