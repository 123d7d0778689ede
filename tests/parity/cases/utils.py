from .. import layer, normal


def wrapped(name, inner, *args, **kwargs):
    return layer(f"utils.{name}", inner, *args, **kwargs)


BOTH = ("train", "eval")
LINEAR, CONV = layer("Linear", 3, 4), layer("Conv1d", 2, 3, 2)

CASES = [
    wrapped("weight_norm", LINEAR)(normal(2, 3)),
    wrapped("weight_norm", CONV, dim=1)(normal(2, 2, 4)),
    wrapped("weight_norm", CONV, dim=None)(normal(2, 2, 4)),
    wrapped("weight_norm", CONV, dim=-1)(normal(2, 2, 4)),
    wrapped("weight_norm", CONV, dim=-2)(normal(2, 2, 4)),
    wrapped("weight_norm", LINEAR, "bias")(normal(2, 3)),
    wrapped("weight_norm", layer("GRU", 2, 3), "weight_hh_l0")(normal(3, 1, 2)),
    wrapped("weight_norm", LINEAR, dim=2).refused("no dimension 2"),
    wrapped("weight_norm", LINEAR, "kernel").refused("no parameter 'kernel'"),
    wrapped("weight_norm", wrapped("weight_norm", LINEAR)).refused("already"),
    wrapped("remove_weight_norm", wrapped("weight_norm", LINEAR))(normal(2, 3)),
    wrapped("remove_weight_norm", LINEAR).refused("no such"),
    wrapped("spectral_norm", LINEAR)(normal(2, 3)).but(modes=BOTH),
    wrapped("spectral_norm", CONV, n_power_iterations=3, eps=0.5)(normal(2, 2, 4)),
    wrapped("spectral_norm", layer("ConvTranspose1d", 2, 3, 2))(normal(2, 2, 4)),
    wrapped("spectral_norm", LINEAR, n_power_iterations=0).refused("1 or more"),
    wrapped("spectral_norm", layer("Linear", 3, 4, False), "bias").refused("no parameter"),
    wrapped("remove_spectral_norm", wrapped("weight_norm", LINEAR)).refused("no such"),
    layer("DataParallel", LINEAR)(input=normal(2, 3)),
]
