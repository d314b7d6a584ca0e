"""The largest tables that the table model accepts."""

MOST_COLUMNS = 500
MOST_CATEGORIES = 1000
MOST_SPIKES = 14
