"""A report's HTML, for tests that need no browser."""


def html_of(report):
    """Its sections, and then the rows that the page's scripts would put into them."""
    settings = [part for name, part in report.parts.items() if name.startswith("setting")]
    rows = [part["html"]["leaderboard"] for part in settings if not part["chosen"]]
    rows += [part["html"][table] for part in settings for table in ("settings", "classes")]
    rows += [html for part in settings for run in part["runs"] for html in run["html"].values()]
    return report.content + "".join(rows)
