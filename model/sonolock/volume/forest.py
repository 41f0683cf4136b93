"""The random forest that names a descriptor's class. scikit-learn fits it; a kernel runs it."""

import warnings

import numpy as np
from numpy.typing import NDArray

from sonolock.volume.arrays import Descriptors, Ints
from sonolock.volume.brisk import unpack
from sonolock.volume.jit import kernel
from sonolock.volume.library import LEAF, TREES, Forest

MAX_DEPTH = 48


def fit(descriptors: Descriptors, labels: Ints) -> Forest:
    """Grow the paper's ten trees."""
    from sklearn.ensemble import RandomForestClassifier

    fitted = RandomForestClassifier(TREES, max_depth=MAX_DEPTH, random_state=0)
    with warnings.catch_warnings():  # a class may well have a single member
        warnings.filterwarnings("ignore", "The number of unique classes")
        fitted.fit(unpack(descriptors), labels)
    trees = [estimator.tree_ for estimator in fitted.estimators_]
    roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
    bits, children, classes = [], [], []
    for root, tree in zip(roots, trees, strict=True):
        is_leaf = tree.children_left < 0
        bits.append(np.where(is_leaf, LEAF, tree.feature))
        pairs = np.stack([tree.children_left, tree.children_right], axis=1)
        children.append(np.where(is_leaf[:, None], 0, pairs + root))
        classes.append(fitted.classes_[tree.value[:, 0].argmax(axis=1)])
    return Forest(roots, np.concatenate(bits), np.concatenate(children), np.concatenate(classes))


def classify(forest: Forest, descriptors: Descriptors) -> Ints:
    """Return the class that each tree gives each descriptor, as (descriptors, trees)."""
    return forest.classes[_descend(forest.roots, forest.nodes, descriptors)].T


@kernel("i8[:, ::1](i8[::1], i4[:, ::1], u8[:, ::1])")
def _descend(roots: Ints, nodes: NDArray[np.int32], descriptors: Descriptors) -> Ints:
    """Take all descriptors down a tree together, so that their reads of it overlap."""
    leaves = np.empty((len(roots), len(descriptors)), np.int64)
    going = np.empty(len(descriptors), np.uint64)
    for tree in range(len(roots)):
        reached, count = leaves[tree], len(going)
        for n in range(count):
            reached[n], going[n] = roots[tree], n
        for _ in range(MAX_DEPTH):  # bounded, whatever the file holds
            before, count = count, 0
            for m in range(before):
                n = going[m]
                node = np.uint64(reached[n])
                is_branch, bit = nodes[node, 2] >= 0, np.uint64(max(nodes[node, 2], 0))
                side = descriptors[n, bit >> np.uint64(6)] >> (bit & np.uint64(63)) & np.uint64(1)
                reached[n], going[count] = nodes[node, side] if is_branch else reached[n], n
                count += is_branch
    return leaves
