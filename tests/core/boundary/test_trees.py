import numpy as np
import pytest

from boundaries import PlainTree, blobs
from softwood.boundary.growth import breadth_first, empty_tree, grow, insert, join, remove
from softwood.boundary.trees import NODE, NONE
from softwood.boundary.walk import COMPARED, answering_node, find, nearest_nodes, vote, walk

EXACT = np.zeros(1)


def planted(points, labels, most=50, tolerance=EXACT, **options):
    return grow(empty_tree(points, labels, most, tolerance), np.arange(len(points)), **options)


def answers(trees, queries, classes):
    found = find(trees, np.array(queries, np.float32), classes)
    return vote(trees, found.nodes, found.distances, classes)


@pytest.mark.parametrize("most", [2, 3, 50])
@pytest.mark.parametrize("columns", [3, 37])
def test_growing_and_walking_match_the_published_rule(most, columns):
    points, labels = blobs(300, columns=columns, apart=1)
    plain, tree = PlainTree(points, labels, most), planted(points, labels, most)
    assert tree.nodes["parent"].tolist() == [NONE, *plain.parents[1:]]
    assert np.bincount(tree.nodes["parent"][1:]).max() <= most
    queries = blobs(100, seed=1, columns=columns)[0].astype(np.float32)
    assert find(tree, queries).nodes[:, 0].tolist() == [plain.path(each)[-1] for each in queries]


@pytest.mark.parametrize("seed", range(6))
def test_finding_takes_the_steps_of_the_walk_that_grows_trees(seed):
    """With twins, guards, full nodes and nodes of a later revision."""
    random = np.random.default_rng(seed)
    points = random.normal(size=(60, random.choice([2, 16, 37])))[random.integers(60, size=200)]
    tree = planted(points, random.integers(4, size=200), most=3, keep_all=True)
    assert tree.nodes["is_twin"].any()
    guarded = np.flatnonzero(random.random(tree.size) < 0.3)[1:]
    tree.nodes["guard"][guarded] = random.uniform(0, 3 * points.shape[1], len(guarded))
    tree = tree._replace(size=int(random.integers(50, tree.size)))
    queries = np.vstack([points[:20], points[:40] + 0.4]).astype(np.float32)
    found, trail = find(tree, queries, 5), np.empty(tree.size, COMPARED)
    for row in range(len(queries)):
        place, squared, length = walk(tree, tree.size, 0, queries, row, trail)
        assert found.nodes[row, 0] == answering_node(tree.nodes, tree.size, place, squared)
        assert found.distances[row, 0] == np.sqrt(np.float32(squared))
        met = trail[:length]
        said = [answering_node(tree.nodes, tree.size, *each) for each in met.tolist()]
        nearest = np.full(5, 4.0 * met["squared"].max())
        codes = tree.labels[tree.nodes["example"][said], 0].astype(int)
        np.minimum.at(nearest, codes, met["squared"])
        if nearest.max():
            np.testing.assert_allclose(found.to_classes[row], nearest**0.5, atol=1e-5)
        else:
            assert (found.to_classes[row] > 1e29).tolist() == [at not in codes for at in range(5)]


def test_regression_keeps_only_misses_beyond_the_tolerance():
    tree = planted([[0], [1], [2], [3]], [0.0, 0.4, 0.6, 1.0], tolerance=np.array([0.5]))
    assert tree.nodes["example"].tolist() == [0, 2]


def test_a_full_node_passes_queries_on_but_answers_for_its_own_example():
    tree = planted([[0], [10], [-10]], [0, 1, 2], most=2)
    assert answers(tree, [[1], [-1], [0]], 3)[:, 0].tolist() == [1, 2, 0]


def test_a_forest_weights_its_trees_by_one_over_the_distance():
    base = empty_tree([[1], [3], [4]], [0, 1, 1], 50, EXACT)
    forest = join(base, [grow(base, [example]).nodes for example in range(3)])
    # From 0 the weights are 1 against 1/3 + 1/4; from -9 they are 1/10 against 1/12 + 1/13.
    assert answers(forest, [[0], [-9]], 2)[:, 0].tolist() == [0, 1]
    assert answers(forest, [[0]], 0)[0, 0] == pytest.approx(7 / 19)


def test_threads_and_renumbering_change_no_answer():
    points, labels = blobs(3000, columns=40, apart=1)
    tree = planted(points, labels)
    queries = np.ascontiguousarray(points[::-1] + 0.3, np.float32)
    for one, many in zip(find(tree, queries, 3), find(tree, queries, 3, threads=3), strict=True):
        np.testing.assert_array_equal(one, many)
    levelled = join(tree, [breadth_first(tree)])
    assert (np.diff(levelled.nodes["parent"][1:]) >= 0).all()
    np.testing.assert_array_equal(answers(levelled, queries, 3), answers(tree, queries, 3))


def test_every_kernel_survives_a_tree_100_000_nodes_deep():
    depth = 100_000
    nodes = np.zeros(depth, NODE)
    nodes["example"], nodes["guard"] = np.arange(depth), np.inf
    nodes["parent"] = [NONE, *range(depth - 1)]
    chain = join(empty_tree(np.arange(depth)[:, None], np.arange(depth) % 2, 50, EXACT), [nodes])
    beyond = np.array([[depth + 5]], np.float32)
    assert find(chain, beyond, 2).nodes[0, 0] == depth - 1
    assert nearest_nodes(chain, beyond, 2, 10, 1)[0].tolist() == [[depth - 1, depth - 2]]
    assert len(breadth_first(chain)) == depth
    taught, _ = insert(chain, beyond, np.zeros((1, 1)), np.array([1]), np.zeros(1, bool), False)
    assert taught.nodes[depth]["parent"] == depth - 1
    assert remove(chain, np.arange(depth) == depth - 10).size == depth - 1
