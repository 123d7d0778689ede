from . import Example, normal

EXAMPLES = [
    Example("fused_lstm_cell", normal(4, 12), normal(4, 12), normal(4, 3), normal(12), normal(12)),
    Example("fused_lstm_cell", normal(1, 4), normal(1, 4), normal(1, 1)),
    Example("fused_gru_cell", normal(4, 6), normal(4, 6), normal(4, 2), normal(6), normal(6)),
    Example("fused_gru_cell", normal(1, 3), normal(1, 3), normal(1, 1)),
]
