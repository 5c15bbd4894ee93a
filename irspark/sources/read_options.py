"""The role of a source, and the user's options for reading it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from irspark.config.options import ROLES
from irspark.errors import Message
from irspark.sources.column_names import ROLE_NAMES, normalize_column_name

NO_COLUMN = "none"  # as in --run-columns score=none, which means that no column has the role


@dataclass(frozen=True)
class ReadOptions:
    """The options for reading one source."""

    dataset_role: str  # "qrels", "run", "queries", or "table" for a classifier's predictions
    named_columns: Mapping[str, str] = field(default_factory=dict)  # from the columns option
    format: str | None = None
    order: str | None = None
    trec_first: bool = False  # whether lines that fit a TREC format are TREC, with no more checks
    where: str | None = None
    grades: Mapping[str, float] = field(default_factory=dict)
    option_name: str = ""  # the option that provided the source, if it is not `dataset_role`

    @property
    def columns_option(self) -> str:
        """The keyword of the option that provides `named_columns`."""
        return f"{self.option_name or self.dataset_role}_columns".replace("-", "_")

    def is_known_column(self, name: str) -> bool:
        """Return whether `name` is a conventional column name, or is in the columns option."""
        known_names = {
            known_name
            for dataset_role, tiers_by_role in ROLE_NAMES.items()
            if dataset_role != "table" or self.dataset_role == "table"
            for tiers in tiers_by_role.values()
            for tier in tiers
            for known_name in tier
        }
        for provided_name in self.named_columns.values():
            components = provided_name.split("+")  # of a composite id
            known_names.update(map(normalize_column_name, [provided_name, *components]))
        return normalize_column_name(name) in known_names

    def list_candidates(self, role: str, columns: Sequence[str]) -> list[str]:
        """Return the `columns` in the first tier of conventional names for `role` that has any."""
        tiers = ROLE_NAMES[self.dataset_role].get(role, [])
        if role == "score" and self.order == "distance":
            tiers = [{"distance", "distances"}, tiers[0]]
        for tier in tiers:
            if candidates := [name for name in columns if normalize_column_name(name) in tier]:
                return candidates
        return []

    def is_ignored(self, column: str) -> bool:
        """Return whether the columns option has COLUMN=none for `column`."""
        disabled_keys = {key for key, name in self.named_columns.items() if name == NO_COLUMN}
        ignored_columns = disabled_keys - set(ROLES[f"{self.dataset_role}_columns"])
        return normalize_column_name(column) in map(normalize_column_name, ignored_columns)

    def may_be_id(self, name: str) -> bool:
        """Return whether the column `name` may hold query ids or document ids."""
        return any(
            self.named_columns.get(role) == name or self.list_candidates(role, [name])
            for role in ("query", "doc")
        )

    def format_columns_option(self, overrides: Mapping[str, str]) -> Message:
        """Return the columns option for a message, with the role-to-column `overrides` applied."""
        columns_by_role = dict(overrides)
        for role, name in self.named_columns.items():
            columns_by_role.setdefault(role, name)
        if self.option_name == "exclude":  # --exclude-columns takes no grade
            columns_by_role.pop("grade")
        value = ",".join(map("=".join, columns_by_role.items()))
        return Message("{option:{name}={value}}", name=self.columns_option, value=value)
