"""Inserting batches of taught examples, in one compiled pass however many batches there are."""

from typing import NamedTuple

import numpy as np

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.boundary.distance import squared_distance
from softwood.boundary.guard import RECENT, Memory, squared_radius
from softwood.boundary.trees import NONE, Trees, attach, differ, with_room
from softwood.boundary.walk import COMPARED, speaker, walk

_UNSETTLED = -1
_NO_ROOM = -1
# With more new nodes than this, walking a row again is cheaper than checking it against each.
_FEW_NODES = 32


class Course(NamedTuple):
    """Lessons in order, as the kernel takes them."""

    vectors: Floats  # (lessons, dimensions)
    labels: Floats  # (lessons, targets)
    batches: Ints  # (lessons,): equal for neighbours that were taught together
    keep: Array  # (lessons,): to be inserted even if already answered rightly
    classified: bool  # whether the labels are classes
    history: Memory  # for the guard: the lessons before these, and then these


class Record(NamedTuple):
    """What became of each lesson."""

    nodes: Ints  # (lessons, trees): the node that answered it before its batch
    distances: Floats  # (lessons, trees)
    examples: Ints  # (lessons,): its number among the trees' examples; NONE if not inserted
    lessons: Ints  # the reverse: the lesson that each new example came from


@kernel()
def _undisturbed(trees: Trees, since: int, size: int, queries: Floats, row: int) -> bool:
    """Whether it is certain that no node from `since` on can divert the query."""
    if since == _UNSETTLED or size - since > _FEW_NODES:
        return False
    for index in range(since, size):
        node = trees.nodes[index]
        place = trees.nodes[node["parent"]] if node["is_twin"] else node
        if squared_distance(trees.vectors, place["example"], queries, row) <= node["guard"]:
            return False
    return True


@kernel()
def _guard(
    trees: Trees, size: int, memory: Memory, course: Course, row: int, example: int, trail: Array
) -> float:
    vectors, labels = course.history
    end = len(vectors) - len(course.vectors) + row
    start = max(0, end - RECENT)
    recent = Memory(vectors[start:end], labels[start:end])
    return squared_radius(trees, size, memory, recent, example, course.classified, trail)


@kernel()
def _add(trees: Trees, size: int, example: int, place: int, guard: float) -> None:
    """Add node `size` below `place`, where the example's walk stopped."""
    nodes = trees.nodes
    squared = squared_distance(trees.vectors, nodes[place]["example"], trees.vectors, example)
    is_twin = squared <= trees.resolution
    earlier = nodes[speaker(nodes, size, place, squared)]["guard"]
    if is_twin and earlier < np.inf:
        # It must cover all that the lesson it supersedes did.
        guard = max(guard, earlier)
    attach(trees, size, example, place, guard, is_twin)


@kernel()
def _teach(trees: Trees, memory: Memory, course: Course, record: Record) -> tuple[int, int]:
    """Returns the new numbers of examples and nodes, or _NO_ROOM."""
    nodes, roots, queries = trees.nodes, trees.roots, course.vectors
    examples, size = trees.examples, trees.size
    trail = np.empty(len(nodes), COMPARED)
    right_at = np.empty(len(queries), np.int64)  # the size at which a row was last seen to be right
    start = 0
    for end in range(1, len(queries) + 1):
        if end < len(queries) and course.batches[end] == course.batches[start]:
            continue
        for tree in range(len(roots)):
            for row in range(start, end):
                right_at[row] = _UNSETTLED
                if roots[tree] == NONE:
                    continue
                place, squared, _ = walk(trees, size, roots[tree], queries, row, trail)
                node = speaker(nodes, size, place, squared)
                record.nodes[row, tree], record.distances[row, tree] = node, np.sqrt(squared)
                answer = nodes[node]["example"]
                if not differ(trees.labels, answer, course.labels, row, trees.tolerance):
                    right_at[row] = _UNSETTLED if course.keep[row] else size

            # A later row can divert an earlier one, so go round until a round inserts nothing.
            before = -1
            while size != before:
                before = size
                for row in range(start, end):
                    since, right_at[row] = right_at[row], size
                    if _undisturbed(trees, since, size, queries, row):
                        continue
                    place, length = NONE, 0
                    if roots[tree] != NONE:
                        place, squared, length = walk(trees, size, roots[tree], queries, row, trail)
                        answer = nodes[speaker(nodes, size, place, squared)]["example"]
                        wrong = differ(trees.labels, answer, course.labels, row, trees.tolerance)
                        if squared <= trees.resolution and answer >= trees.examples:
                            # Of two lessons on one row, the later stands.
                            wrong &= record.lessons[answer - trees.examples] < row
                        if not (wrong or (course.keep[row] and since == _UNSETTLED)):
                            continue
                    if size == len(nodes) or examples == len(trees.vectors):
                        return _NO_ROOM, _NO_ROOM
                    if record.examples[row] == NONE:
                        record.examples[row] = examples
                        record.lessons[examples - trees.examples] = row
                        for column in range(queries.shape[1]):
                            trees.vectors[examples, column] = queries[row, column]
                        for target in range(course.labels.shape[1]):
                            trees.labels[examples, target] = course.labels[row, target]
                        examples += 1
                    example = record.examples[row]
                    if place == NONE:
                        roots[tree] = size
                        attach(trees, size, example, NONE, np.inf, False)
                    else:
                        guard = _guard(trees, size, memory, course, row, example, trail[:length])
                        _add(trees, size, example, place, guard)
                    size += 1
                    right_at[row] = size
        start = end
    return examples, size


def teach(trees: Trees, memory: Memory, course: Course, in_place: bool) -> tuple[Trees, Record]:
    """The trees after the course. `trees` itself still reads as it did.

    `in_place` says that the spare ends of its arrays are free to use: nothing has grown into them.
    """
    lessons, count = len(course.vectors), len(trees.roots)
    spare_examples, spare_nodes = len(trees.vectors) - trees.examples, len(trees.nodes) - trees.size
    # Memory that is never written costs nothing, so room is made for every lesson to stay.
    room = max(trees.size, lessons * count) + 1
    target = trees._replace(roots=trees.roots.copy())
    while True:
        if not (in_place and spare_examples > lessons and spare_nodes >= lessons * count):
            target = with_room(trees, 2 * (trees.examples + lessons) + 1, trees.size + 2 * room)
        record = Record(
            np.full((lessons, count), NONE, np.int64),
            np.full((lessons, count), np.inf),
            np.full(lessons, NONE, np.int64),
            np.empty(lessons, np.int64),
        )
        examples, size = _teach(target, memory, course, record)
        if size != _NO_ROOM:
            return target._replace(examples=examples, size=size), record
        in_place, room = False, 2 * room
