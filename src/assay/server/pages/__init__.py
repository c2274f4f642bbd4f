"""The pages of `assay ui` and `assay serve`. Their templates are in `assay.reports.html`."""
