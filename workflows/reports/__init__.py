"""HTML reports of evaluations and datasets, and visualisation in the Rerun viewer."""
