"""What a model takes for each case, and so how new data are read for it."""

from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict

from foldwise.settings import DataOptions
from foldwise.targets.variables import Variable
from foldwise.text import column_key

if TYPE_CHECKING:
    from foldwise.data.table import Table


class Inputs(BaseModel):
    """It is stored with the model, so it holds names of columns and categories, and no patient's value."""

    model_config = ConfigDict(frozen=True)

    images: bool = True
    several: bool = False
    """Whether a case may have several pictures."""
    views: tuple[str, ...] = ()
    """The --id columns of a model of several pictures."""
    case: str | None = None
    pattern: str | None = None
    frames: int = 16
    variables: tuple[Variable, ...] = ()

    @property
    def unit(self) -> str:
        """What gets one prediction."""
        return "image" if self.images and not self.several else "case"

    def ids(self, given: tuple[str, ...], columns: dict[str, str]) -> tuple[str, ...]:
        """The --id columns for a new sheet with these columns."""
        return given or tuple(name for name in self.views if column_key(name) in columns)

    def for_table(self, table: "Table", options: DataOptions) -> DataOptions:
        """The options, with the model's own where they are silent and the table allows it."""
        frames = options.frames if "frames" in options.model_fields_set else self.frames
        case = options.case or (self.case if table.key(self.case) else None)
        return options.model_copy(update={"frames": frames, "case": case})
