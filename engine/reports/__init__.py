"""Reports: self-contained HTML pages, all in one design."""
