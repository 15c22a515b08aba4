import numpy as np
import pytest
from support import centres

import mpidec as md
from mpidec.graphs import GRAPHS

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("name", [name for name in GRAPHS.parts if name != "hypercube"])
def test_large_messages_go_to_neighbours_and_no_one_else(world, name):
    n, d, built = world.size, 40_000, []
    graph = GRAPHS.build(name, n)
    result = md.solve(lambda i: built.append(i) or centres(d)(i), np.zeros(d), md.NIDS(1), graph=graph, rounds=3, tol=0)
    assert built == [world.rank]
    assert sorted(map(tuple, result.traffic["links"].tolist())) == sorted(graph.to_directed().edges)
    assert set(result.traffic["payload_bytes"]) == {3 * 8 * d} and set(result.traffic["messages"]) == {3}
    np.testing.assert_allclose(result.x, np.mean([-centres(d)(i).grad(0) for i in range(n)], axis=0), atol=1e-12)
