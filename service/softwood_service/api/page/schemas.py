"""The replies of the routes that show what is inside a model."""

from pydantic import Field

from softwood.boundary.nodes import ListedNode
from softwood_service.api.v1.schemas import Open, Row


class Importance(Open):
    importance: dict[str, float] | list[list[float]] | None = Field(
        description="By column, or H x W for images; null for a boundary model."
    )
    version: int


class Rows(Open):
    rows: list[Row]
    version: int


class Cells(Open):
    names: list[str] = Field(description="The file's header.")
    cells: list[list[str | None]] = Field(description="Its rows, without the empty ones.")
    positions: list[int | None] = Field(description="Where each of the model's columns is.")
    version: int


class Node(ListedNode):
    taught: bool


class NodePage(Open):
    nodes: list[Node] = Field(description="By number, so each comes after its parent.")
    next: int | None = Field(description="The next page's `after`; null on the last page.")
    version: int
    revision: int = Field(description="A delete renumbers the nodes: start again if this changes.")
