"""Studies, figures and reports, made from result files."""
