"""hutch in other frameworks' terms. Each module needs the extra of its name."""
