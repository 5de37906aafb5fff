import torch

from tests.meta_kernels.examples import T, aten, cuda_gives, cuda_rejects, run

LSTM = 2
state, bias = T(3, 5), T(20)
weights = [T(20, 7), T(20, 5), bias, bias]


def lstm(x, parameters, hidden):
    options = LSTM, 5, 0, 1, True, 0.0, False, False, [], None
    return aten._cudnn_rnn(x, parameters, 4, None, hidden, hidden, *options)


test_cells = run(
    cuda_gives([state, state, T(3, 20)], aten._thnn_fused_lstm_cell, T(3, 20), T(3, 20), state),
    cuda_gives(
        [T(3, 20), state, bias],
        aten._thnn_fused_lstm_cell_backward_impl,
        state,
        None,
        state,
        state,
        T(3, 20),
        True,
    ),
    cuda_gives([state, T(3, 25)], aten._thnn_fused_gru_cell, T(3, 15), T(3, 15), state),
    cuda_gives(
        [T(3, 15), T(3, 15), state, None, None],
        aten._thnn_fused_gru_cell_backward,
        state,
        T(3, 25),
        False,
    ),
    cuda_rejects("input_gates", aten._thnn_fused_gru_cell, T(3, 20), T(3, 20), state),
)

test_cudnn = run(
    cuda_gives(
        [T(3, 9, 5, order=[1, 0, 2]), T(1, 3, 5), T(1, 3, 5), T(0, dtype=torch.uint8), T(280)],
        lstm,
        T(3, 9, 7),
        weights,
        T(1, 3, 5),
    ),
    cuda_gives(T(280), aten._cudnn_rnn_flatten_weight, weights, 4, 7, LSTM, 5, 0, 1, False, False),
    cuda_rejects("parameter 0 to have size", lstm, T(3, 9, 6), weights, T(1, 3, 5)),
    cuda_rejects("hx to have size", lstm, T(3, 9, 7), weights, T(1, 4, 5)),
)
