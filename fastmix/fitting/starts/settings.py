"""Every tunable of the default start, so that switching one off is a change of one field."""

from typing import Literal, NamedTuple

#: The ways in which a start weighs the columns. See `partitions`.
Metric = Literal["within", "range", "flat_columns", "flat_direction"]


class Settings(NamedTuple):
    """Costs are counted in arithmetic, so a result is the same on any machine."""

    #: The sample has this many rows for each component, and this many more for each column.
    rows_per_component: int = 100
    rows_per_column: int = 12
    #: It has at least this share of all the rows, up to `ample_rows`.
    least_share: float = 1 / 16
    ample_rows: int = 4096
    #: Samples are copies, so this bounds the memory that the search needs.
    most_values: int = 1_500_000
    #: Rows that the first fit explains worst, which join the sample so that rare clusters show.
    rare_rows: int = 256

    metrics: tuple[Metric, ...] = ("within", "range", "flat_columns", "flat_direction")
    #: With more components than this there is one start, and with more than that, no surplus.
    many_components: int = 128
    very_many_components: int = 512
    #: With more columns than this, a sample cannot show the flattest direction.
    direction_columns: int = 10
    lloyd_steps: int = 4
    #: Up to this many tied or diagonal components are first placed with full covariances.
    few_components: int = 32
    #: Tables with more columns than this are searched in `n_axes` principal axes.
    wide_columns: int = 40
    n_axes: int = 32

    #: Each try has this share of extra components, and one more, which are then merged away.
    surplus: float = 0.5
    #: Passes with the surplus, in a start and in a move.
    start_steps: int = 1
    move_steps: int = 5
    #: Passes after the merges: by which starts are ranked, and at most for the winner or a move.
    race_steps: int = 3
    settling_steps: int = 10
    #: A component of N rows is charged this many nats for each column and one more, over N.
    small_component_cost: float = 5.0

    #: Moves stop after this many failures, or one for each component beyond the third.
    patience: int = 3
    #: They may cost this many passes over all the rows, and this much arithmetic besides.
    move_passes: float = 10.0
    free_work: float = 6e7
    #: The winner is refined on samples that grow by this factor, with this many passes at most.
    growth: int = 4
    level_steps: int = 40

    #: Many components get rounds of splits and merges instead, each of this many passes.
    most_rounds: int = 3
    round_steps: int = 6
    #: The rows for each component that rounds would like, and the fewest with which they run.
    round_rows: int = 2000
    least_round_rows: int = 24


SETTINGS = Settings()
