from .. import array, function, integers, layer, normal, parameter

TABLE, BAGS = normal(5, 3), integers(3, 4, high=5)
FLAT, OFFSETS = array([1, 4, 1, 0, 2, 2, 3]), array([0, 3, 3, 4, 7])
TIED = array([[1.0, 2.0], [1.0, 0.0], [-1.0, 2.0]])


def bag(*args, **kwargs):
    return function("embedding_bag", *args, **kwargs)


CASES = [
    layer("Embedding", 5, 3)(BAGS),
    layer("Embedding", 5, 3)(array(4)),
    layer("Embedding", 5, 3)(integers(0, 2, high=5)),
    layer("Embedding", 5, 3, padding_idx=-4, scale_grad_by_freq=True)(FLAT),
    layer("Embedding", 8, 3, max_norm=0.5)(BAGS).but(eager=True),
    layer("Embedding", 8, 3, 0, 0.7, float("inf"))(FLAT),
    function("embedding", FLAT, TABLE, padding_idx=-1),
    function("embedding", FLAT, parameter(TABLE), max_norm=2, norm_type=1),
    function("embedding", FLAT, integers(5, 2, high=9)),
    layer("Embedding", 5, 3, padding_idx=5).refused("5 rows"),
    layer("Embedding", 5, 3)(array([0, 5])).refused("index 5"),
    layer("Embedding", 5, 3)(array([-1])).refused("index -1"),
    layer("Embedding", 5, 3)(normal(2)).refused("int32"),
    function("embedding", FLAT, normal(5)).refused("rows, features"),
    layer("EmbeddingBag", 5, 3)(BAGS),
    layer("EmbeddingBag", 5, 3, padding_idx=0)(FLAT, OFFSETS),
    layer("EmbeddingBag", 5, 3, mode="max", padding_idx=-1)(FLAT, OFFSETS),
    layer("EmbeddingBag", 5, 3, mode="sum", padding_idx=2)(FLAT, OFFSETS, normal(7)),
    layer("EmbeddingBag", 5, 3, mode="sum")(BAGS, per_sample_weights=normal(3, 4)),
    layer("EmbeddingBag", 5, 3, include_last_offset=True)(FLAT, OFFSETS),
    layer("EmbeddingBag", 8, 3, max_norm=0.5, include_last_offset=True)(BAGS),
    bag(array([[1, 0, 2], [2, 0, 0]]), TIED, mode="max"),
    bag(integers(0, high=5), TABLE, array([0, 0])),
    bag(array([1, 4, 0], "uint8"), TABLE, array([0, 2])),
    bag(FLAT, TABLE, array([0, 2], "int16")),
    bag(TABLE, BAGS),
    bag(BAGS, TABLE, OFFSETS).refused("no offsets"),
    bag(FLAT, TABLE).refused("no offsets"),
    bag(FLAT, TABLE, array([1, 3])).refused("start at 0"),
    bag(FLAT, TABLE, array([0, 8])).refused("7 indices"),
    bag(array([[0, 5]]), TABLE).refused("index 5"),
    bag(BAGS, TABLE, mode="min").refused("mode must be"),
    bag(BAGS, TABLE, mode="max", scale_grad_by_freq=True).refused("not 'max'"),
    bag(BAGS, TABLE, per_sample_weights=normal(3, 4)).refused("needs mode 'sum'"),
    bag(BAGS, TABLE, mode="sum", per_sample_weights=normal(3)).refused("input's shape"),
    function("one_hot", BAGS, 6),
    function("one_hot", FLAT).but(compiled=False),
    function("one_hot", integers(0, high=5), 2),
    function("one_hot", FLAT, 4).refused("got 4"),
    function("one_hot", array([-1, 2])).refused("got -1"),
    function("one_hot", integers(0, high=5)).refused("pass num_classes"),
    function("one_hot", normal(2), 3).refused("integers"),
]
