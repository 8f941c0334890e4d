"""What a command said."""

from __future__ import annotations

from html import escape
from typing import Any

COLUMNS = ("#", "layer", "operator", "result", "off by", "share", "total SQNR")


def row(number: int, layer: dict[str, Any]) -> str:
    own, total, is_guilty = layer.get("own"), layer.get("total"), layer["status"] == "guilty"
    cells = [str(number), layer["name"], layer["op"], "GUILTY" if is_guilty else layer["status"]]
    if own:
        unit = " step(s)" if own["in_steps"] else ""
        cells += [f"{float(own['largest'] or 0):.3g}{unit}", f"{own['share']:.2%}"]
    else:
        cells += ["-", "-"]
    cells += ["-" if not total else f"{total['sqnr_db']:.1f} dB" if total["first"] else "exact"]
    style = ' style="color: #d1242f; font-weight: bold"' if is_guilty else ""
    return f"<tr{style}>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>"


class Result:
    """Each key of the command's JSON is an attribute. It is true if the exit status is 0."""

    path: str
    route: str
    tvm: str | None
    target: str
    verdict: str
    id: str | None
    title: str | None
    stage: str | None
    blamed_op: str | None
    detail: str
    known: dict[str, Any] | None

    def __init__(self, json: dict[str, Any], text: str, exit_status: int) -> None:
        vars(self).update(json)
        self.json, self.text, self.exit_status = json, text, exit_status

    def __getattr__(self, name: str) -> Any:
        """Only reached for a key that this result lacks. It tells a type checker of the others."""
        keys = ", ".join(vars(self).get("json", ()))
        raise AttributeError(f"this result has no {name}; it has {keys}")

    def __bool__(self) -> bool:
        return self.exit_status == 0

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        whole = f"<pre>{escape(self.text)}</pre>"
        if not self.json.get("layers"):
            return whole
        summary = self.text.partition("\n\n")[0]
        head = "".join(f"<th>{name}</th>" for name in COLUMNS)
        rows = "".join(row(at + 1, layer) for at, layer in enumerate(self.layers))
        return (
            f"<pre>{escape(summary)}</pre><table><tr>{head}</tr>{rows}</table>"
            f"<details><summary>As the command prints it</summary>{whole}</details>"
        )
