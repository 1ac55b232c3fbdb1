"""Prints the figures as Markdown tables, and draws them. `figures` is {measure: {product: [one for each round]}}."""

from statistics import median
from xml.sax.saxutils import escape

from .measures import GATEPOST, GOALS, MEASURES

_WIDTH, _LABELS, _LONGEST_BAR, _LINE = 640, 120, 420, 22


def tables(figures):
    products = list(dict.fromkeys(product for taken in figures.values() for product in taken))
    measured = [
        [f"{MEASURES[name].title} ({MEASURES[name].unit})", *(_spread(taken.get(product)) for product in products)]
        for name, taken in figures.items()
    ]
    judged = [row for goal in GOALS if (row := _judge(goal, figures))]
    first = _table(["Median (range) of the rounds", *products], measured)
    return first + "\n" + _table(["Target", "Got", "Must", "Aim", "Verdict"], judged) if judged else first


def chart(figures):
    """An SVG with one panel of bars for each measure. Every scale is linear, and starts at zero."""
    parts, y = [], 8
    for name, taken in figures.items():
        measure, medians = MEASURES[name], {product: median(values) for product, values in taken.items()}
        if len(medians) == 1 and any(len(others) > 1 for others in figures.values()):
            continue
        y += _LINE
        title = f"{measure.title} ({measure.unit}; {'higher' if measure.higher_is_better else 'lower'} is better)"
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{escape(title)}</text>')
        for product, value in medians.items():
            y += _LINE
            length = _LONGEST_BAR * value / max(medians.values())
            colour = "#1a7f64" if product == GATEPOST else "#9aa3ad"
            parts.append(f'<text x="12" y="{y}">{product}</text>')
            parts.append(f'<rect x="{_LABELS}" y="{y - 12}" width="{length:.1f}" height="15" fill="{colour}"/>')
            parts.append(f'<text x="{_LABELS + length + 6:.1f}" y="{y}">{_number(value)}</text>')
        y += _LINE // 2
    size = f'width="{_WIDTH}" height="{y + 8}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def _judge(goal, figures):
    measure = MEASURES[goal.measure]
    ours = figures.get(goal.measure, {}).get(GATEPOST)
    theirs = figures.get(goal.peer_measure or goal.measure, {}).get(goal.peer) if goal.peer else [1]
    if not ours or not theirs:
        return None
    got = median(ours) / median(theirs)
    title, unit = (f"{measure.title}, against {goal.peer}", "×") if goal.peer else (measure.title, measure.unit)

    def meets(bound):
        return bound is not None and (got >= bound if measure.higher_is_better else got <= bound)

    verdict = "aim met" if meets(goal.aim) else "must met" if meets(goal.must) else "missed"
    return [title, *(f"{_number(value)} {unit}" if value else "" for value in (got, goal.must, goal.aim)), verdict]


def _spread(values):
    if not values:
        return ""
    return _number(median(values)) + (f" ({_number(min(values))} to {_number(max(values))})" if values[1:] else "")


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(heads, rows):
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    lines = [heads, ["-" * width for width in widths], *rows]
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)
