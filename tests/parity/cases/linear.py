from .. import function, layer, normal

CASES = [
    layer("Identity", 3, unused=True)(normal(2, 3)),
    layer("Linear", 3, 4)(normal(2, 5, 3)),
    layer("Linear", 3, 4, bias=False)(normal(3, offset=100)),
    layer("Linear", 3, 4)(normal(0, 3)),
    layer("Linear", 3, 4)(normal(2, 5)).refused("3 features"),
    layer("Linear", 3, 4)(normal(2, 3, dtype="bfloat16")).refused("dtypes must be the same"),
    layer("Bilinear", 2, 3, 4)(normal(2, 5, 2), normal(2, 5, 3)),
    layer("Bilinear", 2, 3, 4, bias=False)(normal(2), normal(3)),
    layer("Bilinear", 2, 3, 4)(normal(5, 2), normal(1, 3)).refused("same leading axes"),
    layer("Flatten")(normal(2, 3, 4)),
    layer("Flatten", -4, 1)(normal(2, 3, 1, 2)),
    layer("Flatten")(normal(3)).refused("out of range"),
    layer("Unflatten", -2, (2, -1))(normal(2, 6, 2)),
    layer("Unflatten", 1, (2, 2))(normal(2, 6)).refused("does not split"),
    function("linear", normal(2, 3), normal(4, 3), normal(2, 1)),
    function("linear", normal(2, 3), normal(3)),
    function("bilinear", normal(3, 2), normal(3, 1), normal(2, 2, 1), normal(2)),
]
