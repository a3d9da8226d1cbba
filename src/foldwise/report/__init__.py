"""Pages, figures and text, drawn from what a run has stored."""
