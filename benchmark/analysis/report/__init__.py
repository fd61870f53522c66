"""The report of an analysis, for a terminal and as an HTML page. `document` joins the sections of the other modules."""
