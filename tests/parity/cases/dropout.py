"""Only what involves no chance. `tests/layers/test_random_layers.py` checks the statistics."""

from .. import function, integers, layer, normal

X = normal(2, 3, 2, 2)

CASES = [
    layer("AlphaDropout", 0.2)(X),
    layer("Dropout", inplace=True)(X),
    layer("Dropout", 0)(X),
    layer("Dropout1d")(normal(3, 2)),
    layer("Dropout2d")(X),
    layer("Dropout2d")(normal(2, 3, 2)).but(warns=True),
    layer("Dropout3d")(X),
    layer("FeatureAlphaDropout")(X),
    function("alpha_dropout", X, 1, training=True),
    function("dropout", X, 1.0),
    function("dropout", normal(0, 3)),
    function("dropout1d", normal(2, 3, 2), 1.0),
    function("dropout2d", X, 1.0),
    function("dropout3d", normal(2, 3), 1.0).but(warns=True),
    function("feature_alpha_dropout", X),
    layer("Dropout", 1.5).refused("from 0 to 1"),
    function("dropout", X, -0.1, training=False).refused("from 0 to 1"),
    function("dropout", integers(3, high=3)).refused("floating-point"),
    function("dropout1d", X).refused("N, C, L"),
    function("feature_alpha_dropout", normal(3), training=True).refused("N, C"),
]
