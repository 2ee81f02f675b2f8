"""One call that shows a fault, as data from which a script is written."""

from typing import Annotated

from reprobundle.bundle.model.audit import OperatorName
from reprobundle.bundle.model.base import Record, about


class Reproducer(Record, frozen=True, kw_only=True):
    """One call that shows a fault."""

    operator: Annotated[OperatorName, about("The operator at fault.")]
