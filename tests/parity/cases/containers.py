from .. import layer, normal

CASES = [
    layer("Sequential")(normal(2, 3)),
    layer("Sequential", layer("Sequential"))(normal(2, dtype="bfloat16")),
    layer("Sequential", 3).refused(),
]
