"""The settings of a model that do not depend on a database. The library uses them too."""

from datetime import timedelta
from itertools import chain, pairwise
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator

from monitor.config.types import Duration, Fraction, Label, Name, OpenFraction, Section, TimeZone
from monitor.labels import list_class_keys, normalize_label
from monitor.segments import Dimension, make_dimension_key, make_model_key, split_model_key

UTC = ZoneInfo("UTC")
BLEND_NAME = "blend"
MAX_FEATURES = 200

ClassCount = Annotated[int, Field(ge=2, le=10**12)]
RateChange = Annotated[float, Field(ge=0)]
# Every kind but `source`: without that alert, silence would not mean health.
OptionalAlertKind = Literal[
    "auc", "partial_auc", "threshold", "no_data", "labels", "invalid_rows", "stale_baseline",
    "worse_baseline", "volume", "score_drift", "feature_drift", "slice",
]  # fmt: skip
_ALLOW_SCALAR = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class Columns(Section):
    time: Name = "ts"
    score: Name = "score"
    label: Name = "label"
    id: Name | None = None
    """Identifies a prediction. Rows of one day that repeat it count once."""
    weight: Name | None = None
    """Sampling weights, such as 10 on negatives that were sampled one in ten."""
    entity: Name | None = None
    """Rows that share this value, such as one user's, are not independent."""
    challengers: tuple[Name, ...] = ()
    """Other models' scores for the same rows."""
    version: Name | None = None
    """The model's version. Each version has its own results, baseline and alerts."""
    threshold: Name | None = None
    """The cut-off that each row was decided by."""
    label_time: Name | None = None
    """When the row's label became known."""
    classes: dict[Label, Name] = Field(default_factory=dict)
    """Multi-class, instead of `score`: each label value and the column of its score."""

    @model_validator(mode="after")
    def _check_column_roles(self) -> Self:
        if self.classes and ("score" in self.model_fields_set or self.challengers):
            raise ValueError("classes cannot be combined with score or challengers")
        if len(self.classes) == 1:
            raise ValueError("classes needs at least two classes")
        if len(set(list_class_keys(self.classes))) < len(self.classes):
            raise ValueError("two classes have the same label")
        if len(set(self.scores)) < len(self.scores) or self.label in self.scores:
            raise ValueError("the label and each score need distinct columns")
        if self.id in (self.label, *self.scores):
            raise ValueError("id cannot be the label or a score")
        for role in ("version", "threshold", "label_time"):
            if getattr(self, role) in (self.label, *self.scores):
                raise ValueError(f"{role} cannot be the label or a score")
        return self

    @property
    def scores(self) -> tuple[str, ...]:
        """Every score column: one per class, or the champion's and then the challengers'."""
        return tuple(self.classes.values()) or (self.score, *self.challengers)


class LabelOptions(Section):
    delay: Duration = timedelta()
    """How long after its end a day waits for its labels."""
    revisit: Duration = timedelta(days=7)
    """How long after that the day is recomputed as labels arrive or change."""
    pending_values: Annotated[tuple[Label, ...], _ALLOW_SCALAR] = ()
    """Label values that mean "not labelled yet", such as `pending`."""


class Floor(Section):
    auc: Fraction | None = None
    tpr: Fraction | None = None
    fpr: OpenFraction | None = None
    """The FPR at which `tpr` is required."""
    segment: dict[Name, str | None] = Field(default_factory=dict)
    """The segment that the floor applies to. Overall by default."""

    @model_validator(mode="after")
    def _check_auc_or_tpr(self) -> Self:
        if (self.tpr is None) != (self.fpr is None) or (self.auc is None) == (self.tpr is None):
            raise ValueError("needs either auc, or tpr and fpr")
        return self

    @property
    def minimum(self) -> float:
        return self.auc or self.tpr or 0.0


class AlertOverride(Section):
    segment: dict[Name, str | None]
    """The segment that these values apply to. An empty mapping is overall."""
    alpha: OpenFraction | None = None
    min_class_count: ClassCount | None = None
    min_drop: Fraction | None = None
    min_rate_change: RateChange | None = None

    @model_validator(mode="after")
    def _check_any_value(self) -> Self:
        if self.model_fields_set == {"segment"}:
            raise ValueError("needs alpha, min_class_count, min_drop or min_rate_change")
        return self


class AlertOptions(Section):
    alpha: OpenFraction = 0.01
    min_class_count: ClassCount = 10
    """The minimum row count of each class for an alert."""
    min_drop: Fraction = 0.01
    """The smallest drop in AUC or partial AUC that can be critical."""
    min_rate_change: RateChange = 0.2
    """The smallest critical change in TPR or FPR, relative to the rate or, if less, to 1 - rate."""
    direction: Literal["drop", "both"] = "drop"
    floors: tuple[Floor, ...] = ()
    """Absolute minimums of AUC or TPR."""
    disable: Annotated[tuple[OptionalAlertKind, ...], _ALLOW_SCALAR] = ()
    """Kinds of alert that are never raised."""
    overrides: tuple[AlertOverride, ...] = ()
    """Other limits for single segments."""


class BinnedColumn(Section):
    column: Name
    bins: Annotated[tuple[float, ...], Field(min_length=1, max_length=100)]
    """Ascending edges. Each segment runs from one edge up to, but not including, the next."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if any(low >= high for low, high in pairwise(self.bins)):
            raise ValueError("bins must be in ascending order, without repeats")
        return self


def _get_segment_tag(value: Any) -> str:
    if isinstance(value, dict | BinnedColumn):
        return _BINNED
    return _COMBINATION if isinstance(value, list | tuple) else _NAME


# With a tag, only the form that was meant is validated, and so reported.
SEGMENT_TAGS = _NAME, _BINNED, _COMBINATION = "<name>", "<binned>", "<combination>"
SegmentColumn = Annotated[
    Annotated[Name, Tag(_NAME)] | Annotated[BinnedColumn, Tag(_BINNED)],
    Discriminator(lambda value: _BINNED if _get_segment_tag(value) == _BINNED else _NAME),
]
SegmentEntry = Annotated[
    Annotated[Name, Tag(_NAME)]
    | Annotated[BinnedColumn, Tag(_BINNED)]
    | Annotated[tuple[SegmentColumn, ...], Field(min_length=1), Tag(_COMBINATION)],
    Discriminator(_get_segment_tag),
]


class ModelOptions(Section):
    name: Name
    columns: Columns = Columns()
    timezone: TimeZone = UTC
    """The time zone of day boundaries. The top-level `timezone` by default."""
    positive_label: Label = "1"
    negative_label: Label = "0"
    higher_is_positive: bool = True
    segments: tuple[SegmentEntry, ...] = ()
    """Columns to split by. A list of columns is a segment combination."""
    features: Annotated[tuple[Name, ...], Field(max_length=MAX_FEATURES)] = ()
    """Input columns to watch for drift, and to search for the cause of a drop."""
    max_segments: Annotated[int, Field(gt=0)] = 20_000
    labels: LabelOptions = LabelOptions()
    fpr_targets: Annotated[tuple[OpenFraction, ...], Field(max_length=20)] = (0.01, 0.05, 0.1)
    partial_auc_fpr: Annotated[float, Field(gt=0, le=1)] = 0.05
    tpr_change_range: tuple[Fraction, Fraction] = (0.0, 0.1)
    """The FPR range over which the mean TPR is compared with the baseline's."""
    threshold: float | None = None
    """The deployed decision threshold."""
    blend_at_fpr: OpenFraction | None = None
    """Adds a blend of all models as a challenger, weighted by baseline TPR at this FPR."""
    alerts: AlertOptions = AlertOptions()

    @field_validator("segments", "features", "fpr_targets", mode="before")
    @classmethod
    def _wrap_scalar_in_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) and "," not in value else value

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        columns = self.columns
        if normalize_label(self.positive_label) == normalize_label(self.negative_label):
            raise ValueError("positive_label and negative_label must differ: set both")
        pending_values = set(map(normalize_label, self.labels.pending_values))
        if pending_values.intersection(map(normalize_label, self.class_labels)):
            raise ValueError("labels.pending_values cannot contain the label of a class")
        if columns.label in self.segment_columns:
            raise ValueError("the label cannot be a segment: each segment would contain one class")
        if self.tpr_change_range[0] >= self.tpr_change_range[1]:
            raise ValueError("tpr_change_range must run from a lower FPR to a higher one")
        if self.blend_at_fpr and (not columns.challengers or BLEND_NAME in columns.scores):
            raise ValueError(
                f"blend_at_fpr needs columns.challengers, none of them named {BLEND_NAME}"
            )
        dimensions = {frozenset(dimension) for dimension in self.dimensions}
        if any(frozenset(floor.segment) not in dimensions for floor in self.alerts.floors):
            raise ValueError("alerts.floors names a segment whose columns are not in segments")
        if any(frozenset(item.segment) not in dimensions for item in self.alerts.overrides):
            raise ValueError("alerts.overrides names a segment whose columns are not in segments")
        if columns.version in (*self.segment_columns, *self.features):
            raise ValueError("columns.version cannot be a segment or a feature: it splits all rows")
        if {columns.label, columns.label_time, *columns.scores}.intersection(self.features):
            raise ValueError("features cannot contain the label, its time or a score")
        if len(set(self.features)) < len(self.features):
            raise ValueError("features names a column twice")
        bins = self.segment_bins
        for item in chain.from_iterable(self._segment_entries):
            if isinstance(item, BinnedColumn) and item.bins != bins[item.column]:
                raise ValueError(f"segments gives the column {item.column} two sets of bins")
        return self

    @property
    def base_name(self) -> str:
        """The name in the settings. In the options of one version, `name` is its model key."""
        return split_model_key(self.name)[0]

    @property
    def model_version(self) -> str | None:
        """The version that these options select, if any."""
        return split_model_key(self.name)[1]

    @property
    def log_fields(self) -> dict[str, str]:
        name, version = split_model_key(self.name)
        return {"model": name} | ({} if version is None else {"model_version": version})

    @property
    def has_threshold(self) -> bool:
        return self.threshold is not None or self.columns.threshold is not None

    @property
    def segment_bins(self) -> dict[str, tuple[float, ...]]:
        """The edges of each binned segment column. They apply wherever `segments` names it."""
        items = chain.from_iterable(self._segment_entries)
        return {item.column: item.bins for item in items if isinstance(item, BinnedColumn)}

    @property
    def _segment_entries(self) -> list[tuple[SegmentColumn, ...]]:
        return [entry if isinstance(entry, tuple) else (entry,) for entry in self.segments]

    def select_version(self, version: str) -> Self:
        """Return the options under which one value of `columns.version` is evaluated."""
        return self.model_copy(update={"name": make_model_key(self.base_name, version)})

    @property
    def dimensions(self) -> tuple[Dimension, ...]:
        """Overall, then each segment column or combination once."""
        unique: dict[frozenset[str], Dimension] = {frozenset(): ()}
        for entry in self._segment_entries:
            names = (item if isinstance(item, str) else item.column for item in entry)
            columns = tuple(dict.fromkeys(names))
            unique.setdefault(frozenset(columns), columns)
        return tuple(unique.values())

    @property
    def dimension_keys(self) -> list[str]:
        return [make_dimension_key(dimension) for dimension in self.dimensions]

    @property
    def load_delay(self) -> timedelta:
        return timedelta()

    @property
    def has_rounded_scores(self) -> bool:
        return False

    @property
    def segment_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column for columns in self.dimensions for column in columns))

    @property
    def class_labels(self) -> tuple[str, ...]:
        """The label value of each class, by class index. Binary: negative 0, positive 1."""
        return tuple(self.columns.classes) or (self.negative_label, self.positive_label)

    @property
    def reported_fprs(self) -> tuple[float, ...]:
        """The FPR targets, and the FPRs that floors and the blend depend on."""
        floor_fprs = [floor.fpr for floor in self.alerts.floors]
        fprs = [*self.fpr_targets, *floor_fprs, self.blend_at_fpr]
        return tuple(sorted({fpr for fpr in fprs if fpr is not None}))
