"""Motion studies of scans, and reports of treated fractions."""
