"""Load a panel with its plans, and load it again for another horizon or other plans."""

from dataclasses import dataclass, replace

import pandas as pd

from heedful.data.records.layout import SeriesOptions
from heedful.data.tables.table import Table
from heedful.series.data.future import join_future_covariates
from heedful.series.data.panel import Panel, PanelSchema, read_panel


@dataclass(frozen=True, eq=False, repr=False)
class PanelLoader:
    """Everything that a panel is read from, except its horizon."""

    table: Table
    options: SeriesOptions
    fitted: PanelSchema | None
    future: Table | None

    def replace_future(self, future: Table | None) -> PanelLoader:
        return replace(self, future=future)

    def load(self, horizon: int) -> Panel:
        # The copy has its own notes.
        table, future = self.table.with_missing_values(None), self.future
        panel = read_panel(table, self.options, horizon, self.fitted, future)
        if future is not None:
            panel = join_future_covariates(
                panel, table, future.with_missing_values(None), self.options.date_order
            )
        return replace(panel, loader=self if panel.reading.layout.covariates else None)


def change_horizon(panel: Panel, horizon: int) -> Panel:
    """Return `panel` with covariates for `horizon` steps after the end of each series."""
    if horizon == panel.horizon:
        return panel
    if panel.loader:
        return panel.loader.load(horizon)
    row_count = len(panel.series.values) + horizon * len(panel.series)
    return replace(panel, horizon=horizon, inputs=pd.DataFrame(index=range(row_count)))
