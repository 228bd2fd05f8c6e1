"""Studies: grids of runs, their execution, their results and reports."""
