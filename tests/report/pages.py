"""Reading and handling the page in a browser, as a user would."""


def lines(page, chart="val-chart"):
    return page.evaluate("id => document.getElementById(id).data.filter(trace => trace.meta)", chart)


def names(page, chart="val-chart"):
    return [line["meta"] for line in lines(page, chart)]


def methods(page):
    return page.locator("#leaderboard td.name b:visible").all_inner_texts()


def x_range(page):
    return page.evaluate("document.querySelector('#val-chart').layout.xaxis.range")


def plot_area(page):
    page.locator("#val-chart").scroll_into_view_if_needed()
    return page.locator("#val-chart .nsewdrag").bounding_box()


def zoom(page):
    """Drags over the middle of the validation chart, and returns the range of its x axis."""
    area, (low, high) = plot_area(page), x_range(page)
    page.mouse.move(area["x"] + 0.3 * area["width"], area["y"] + 0.2 * area["height"])
    page.mouse.down()
    page.mouse.move(area["x"] + 0.7 * area["width"], area["y"] + 0.8 * area["height"], steps=2)
    page.mouse.up()
    page.wait_for_url(lambda url: "zoom" in url)
    assert low < x_range(page)[0] < x_range(page)[1] < high
    return x_range(page)
