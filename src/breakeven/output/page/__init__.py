"""Build the HTML report, which is one file that opens offline."""
