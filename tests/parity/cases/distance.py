from math import inf

from .. import array, function, integers, layer, normal

X = normal(4, 3)
# Equal rows, zeros and tied extremes.
KINKS = array([[0.0, 0, 0], [0, 2, -2], [0, 0, 0], [1, 1, 2]])
TINY = array([[0.0, 0], [1e-13, 0], [1e-9, 1e-9]])

CASES = [
    layer("CosineSimilarity")(X, X),
    layer("CosineSimilarity", 0)(normal(4, 1), normal(3)),
    function("cosine_similarity", TINY, normal(3, 2)),
    function("cosine_similarity", normal(3), normal(3)).refused("dim=-1"),
    function("cosine_similarity", X, X, eps=-1.0).refused("eps"),
    layer("PairwiseDistance")(X, normal(3)),
    layer("PairwiseDistance", 3, 0.1, True)(normal(2, 2, 3, offset=1000), normal(3, offset=1000)),
    *(
        function("pairwise_distance", KINKS, array([0.0] * 3), p, 0.0)
        for p in (0, 0.5, 1, 2, -1, inf, -inf)
    ),
    function("pairwise_distance", integers(2, 3, high=5), integers(3, high=5)),
    function("pairwise_distance", X, normal(4)).refused("broadcast"),
    *(function("pdist", KINKS, p) for p in (2, 0.5, 1, inf)),
    function("pdist", normal(5, 3, offset=1000)),
    function("pdist", normal(1, 3)),
    function("pdist", normal(3)).refused("shape"),
    function("pdist", X, -1).refused("negative"),
    function("normalize", X),
    function("normalize", TINY),
    function("normalize", normal(2, 3, 2), 1.5, (0, -1)),
    function("normalize", normal(2, 300, scale=30, dtype="float16")).but(gradients=False),
    function("normalize", normal(3)).refused("dim=-1"),
]
