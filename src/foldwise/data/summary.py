"""What the audit of a data set found: the content of data.json."""

import math

from pydantic import BaseModel, ConfigDict

from foldwise.data.findings import Finding


class DataSummary(BaseModel):
    """`layout`, `grouping` and the findings' sentences go into reports, so they hold no ids or paths."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    layout: str
    """What was recognised."""
    grouping: str
    """What the groups are, and why."""
    name_examples: list[str] = []
    """For each part of a name that groups images, a real name with that part in brackets. Not for reports."""
    groupings: dict[str, str]
    """The kind of each grouping that was used, by its key. New data is grouped in the same ways."""
    findings: list[Finding]
    labels: list[str]
    """The distinct labels, before --positive merged them."""
    bins: dict[str, list[float]]
    """Where each numeric subgroup column was cut."""
    sizes: dict[str, int]
    """The commonest sizes as "WxH", and how many images have each."""
    duplicates: list[list[str]]
    """The ids of the copies of each picture that has some."""
    conflicts: list[list[str]]
    """The sets of duplicates whose labels differ."""
    bad: dict[str, str]
    """Why each missing or unreadable image cannot be used."""

    @property
    def grouping_with_examples(self) -> str:
        """For the terminal."""
        return f"{self.grouping} For example: {', '.join(self.name_examples)}." if self.name_examples else self.grouping

    def at(self, *levels: str) -> list[Finding]:
        return [one for one in self.findings if one.level in levels]

    def ids(self, code: str) -> list[str]:
        """The images or files that the findings with this code are about."""
        return sorted(name for one in self.findings if one.code == code for name in one.ids)

    @property
    def usual_side(self) -> float:
        """The side of a square with the area of the commonest size."""
        return math.prod(map(int, next(iter(self.sizes), "0x0").split("x"))) ** 0.5

    @property
    def notes(self) -> list[str]:
        return list(map(str, self.at("note", "excluded", "warning")))

    @property
    def ignored(self) -> list[str]:
        """Files that were found and are no part of the data."""
        return sorted(self.ids("ignored") + self.ids("masks"))

    @property
    def set_aside(self) -> list[str]:
        """Development images that share a group or a picture with the test set."""
        return self.ids("overlap")
