from . import Example, normal

EXAMPLES = [
    Example("reflection_pad", normal(4, 2, 4, 5), padding=(3, 1, -1, 2)),
    Example("reflection_pad", normal(2, 5), padding=(4, -6)),
    Example("reflection_pad", normal(2, 2, 3, 1), padding=(0, 0, 2, 2, 1, 0)),
    Example("replication_pad", normal(4, 2, 4, 5), padding=(7, 1, -1, 2)),
    Example("replication_pad", normal(2, 5), padding=(-6, 3)),
    Example("replication_pad", normal(2, 2, 3, 1), padding=(1, 2, 0, 2, 1, 0)),
]
