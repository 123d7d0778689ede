from .._conv_products import gather, spread, weight_gradient  # noqa
