"""Small programs in plain torch. Each returns what must be the same in torch and the stand-in."""

import copy
import io

import numpy as np


def values(torch, *shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape), dtype=torch.float32)


def filled(torch, model):
    for seed, parameter in enumerate(model.parameters()):
        parameter.data.copy_(values(torch, *parameter.shape, seed=seed) / 2)
    return model


def mlp(torch):
    nn = torch.nn
    return filled(torch, nn.Sequential(nn.Linear(3, 4), nn.ReLU(True), nn.Linear(4, 2)))


def trained(torch, model, optimizer, steps=3, scheduler=None):
    x = values(torch, 5, 3).to(next(model.parameters()).dtype)
    for _ in range(steps):
        optimizer.zero_grad()
        model(x).pow(2).mean().backward()
        optimizer.step()
        if scheduler:
            scheduler.step()
    return list(model.parameters())


def grads(model):
    return [p.grad for p in model.parameters()]


def optimizer_state_is_tensors(torch):
    model = mlp(torch)
    optimizer = torch.optim.Adam(model.parameters(), 0.1, weight_decay=0.1)
    optimizer.step()
    trained(torch, model, optimizer)
    for state in optimizer.state.values():
        state["exp_avg"].mul_(0.5)
        for name, value in state.items():
            state[name] = value.to("cpu")
    saved = optimizer.state_dict()["state"][0]
    found = [saved["step"].clone(), saved["exp_avg_sq"].clone()]
    return found, trained(torch, model, optimizer), isinstance(optimizer, torch.optim.Optimizer)


def float64_training(torch):
    model = mlp(torch).double()
    model.load_state_dict(mlp(torch).state_dict())
    torch.nn.init.constant_(model[0].bias, 0.1)
    return trained(torch, model, torch.optim.SGD(model.parameters(), 0.1, 0.9))


def lbfgs_on_a_plain_tensor(torch):
    x = torch.zeros(3, requires_grad=True)
    optimizer = torch.optim.LBFGS([x], max_iter=4)

    def closure():
        optimizer.zero_grad()
        loss = ((x - torch.arange(3)) ** 2).sum()
        loss.backward()
        return loss

    return optimizer.step(closure), x, isinstance(x, torch.nn.Parameter)


def a_handwritten_optimizer_resumes(torch):
    class Heavy(torch.optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr})

        @torch.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    state = self.state[p]
                    state["count"] = state.get("count", 0) + 1
                    state.setdefault("speed", torch.zeros_like(p)).add_(p.grad)
                    p.sub_(state["speed"], alpha=group["lr"] / state["count"])

    model = mlp(torch)
    first, second = Heavy(model.parameters(), 0.1), Heavy(model.parameters(), 0.5)
    trained(torch, model, first, scheduler=torch.optim.lr_scheduler.StepLR(first, 2))
    torch.save(first.state_dict(), file := io.BytesIO())
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    return trained(torch, model, second)


def clipping_and_vectors(torch):
    model, utils = mlp(torch), torch.nn.utils
    model(values(torch, 5, 3)).sum().backward()
    held = model[0].weight.grad
    norm = utils.clip_grad_norm_(model.parameters(), 0.5)
    utils.clip_grad_value_(model.parameters(), 0.1)
    vector = utils.parameters_to_vector(model.parameters())
    utils.vector_to_parameters(vector * 2, model.parameters())
    return norm, held, vector, model[2].bias


def weight_norm_and_pruning(torch):
    from_torch = type(torch.nn.utils).__name__ == "module"
    if from_torch:
        __import__("torch.nn.utils.prune")
    model, utils = mlp(torch), torch.nn.utils
    utils.weight_norm(model[0])
    utils.prune.l1_unstructured(model[2], "weight", 0.5)
    model(values(torch, 5, 3)).pow(2).sum().backward()
    return grads(model), list(model.state_dict()), model[0].weight_g.size(0), model[2].weight


def a_parametrization(torch):
    class Doubled(torch.nn.Module):
        def forward(self, x):
            return x.mul(2)

    model = mlp(torch)
    torch.nn.utils.parametrize.register_parametrization(model[0], "weight", Doubled())
    torch.nn.utils.parametrizations.weight_norm(model[2])
    return trained(torch, model, torch.optim.SGD(model.parameters(), 0.01))


def a_gradient_penalty_through_layers(torch):
    nn = torch.nn
    model = filled(torch, nn.Sequential(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.Tanh()))
    x = values(torch, 4, 2, 5).requires_grad_()
    (slope,) = torch.autograd.grad(model(x).pow(2).sum(), x, create_graph=True)
    slope.norm().backward()
    return model[0].weight.grad, model[1].running_mean


def module_hooks(torch):
    model, seen = mlp(torch), []
    model[1].inplace = False
    model[0].register_forward_hook(lambda module, args, output: output * 2)
    model[1].register_full_backward_hook(lambda m, inner, outer: (inner[0].clamp(min=0),))
    model[2].register_full_backward_hook(lambda m, inner, outer: seen.extend([*inner, *outer]))
    model[2].bias.register_hook(lambda grad: grad * 3)
    model(values(torch, 5, 3)).sum().backward()
    return seen, grads(model)


def buffers_and_attributes(torch):
    model, start = torch.nn.Module(), torch.ones(2)
    model.register_buffer("mean", start)
    model.register_buffer("scratch", torch.zeros(1), persistent=False)
    model.same, model.layers = model.mean, [torch.nn.Linear(1, 1)]
    model.mean += 1
    earlier, state = model.mean, model.state_dict()
    model.mean = model.mean * 3
    model.half()
    return start, earlier, model.mean, state["mean"], list(state), len(list(model.parameters()))


def packed_sequences(torch):
    rnn, lstm = torch.nn.utils.rnn, filled(torch, torch.nn.LSTM(2, 3, bidirectional=True))
    x = values(torch, 3, 5, 2).requires_grad_()
    packed = rnn.pack_padded_sequence(x, torch.tensor([2, 4, 3]), True, False)
    output, (h, _) = lstm(rnn.PackedSequence(packed.data * 2, *packed[1:]))
    padded, lengths = rnn.pad_packed_sequence(output, True, -1)
    padded.pow(2).sum().backward()
    rows = rnn.pad_sequence([x[0, :2], x[1]], padding_value=7)
    return tuple(packed), output.data, padded, lengths, h, x.grad, rows


def subclasses_of_layers(torch):
    nn = torch.nn

    class Standardised(nn.Conv1d):
        def forward(self, x):
            return self._conv_forward(x, self.weight / self.weight.std(), self.bias)

    class Shifted(nn.TransformerEncoderLayer):
        def _ff_block(self, x):
            return super()._ff_block(x).roll(1, 0)

    model = nn.Sequential(Standardised(4, 4, 1), Shifted(4, 2, 4, 0, torch.tanh), nn.LazyLinear(1))
    model(x := values(torch, 2, 4, 4))
    filled(torch, model)(x).pow(2).sum().backward()
    return model[0].weight.grad, model[2].weight.size(1), type(model[2]).__name__


def a_renormed_embedding(torch):
    table = filled(torch, torch.nn.Embedding(4, 3, max_norm=0.3))
    table(torch.tensor([0, 2, 2])).pow(2).sum().backward()
    return table.weight, table.weight.grad


def a_function_twice_differentiated(torch):
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale):
            ctx.scale, result, where = scale, (x * scale).exp(), x.argmax()
            ctx.save_for_backward(result)
            return result, where

        @staticmethod
        def backward(ctx, grad, _):
            return grad * ctx.saved_tensors[0] * ctx.scale, None

    x = values(torch, 3).requires_grad_()
    result, where = Exp.apply(x, 2)
    (slope,) = torch.autograd.grad(result.sum(), x, create_graph=True)
    slope.sum().backward()
    hessian = torch.autograd.functional.hessian(lambda x: (x**3).sum(), x)
    return slope, x.grad, where, hessian


def checkpointing_repeats_dropout(torch):
    if not hasattr(torch.utils, "checkpoint"):
        __import__("torch.utils.checkpoint")
    x, drop = torch.ones(64, requires_grad=True), torch.nn.Dropout()
    y = torch.utils.checkpoint.checkpoint(drop, x, use_reentrant=True)
    y.sum().backward()
    return torch.equal(x.grad, y), 0 < y.sum().item() < 128


def distributions(torch):
    d, x = torch.distributions, values(torch, 2, 3)
    tril = values(torch, 3, 3).tril(-1) + torch.eye(3)
    pairs = [
        (d.Normal(x, 2), d.Normal(0, x.exp()), x * 2),
        (d.Bernoulli(logits=x), d.Bernoulli(0.3), (x > 0).float()),
        (d.Categorical(x.exp()), d.Categorical(logits=-x), torch.tensor([2, 0])),
        (d.OneHotCategorical(logits=x), d.OneHotCategorical(logits=-x), torch.eye(3)[:2]),
        (d.MultivariateNormal(x, scale_tril=tril), d.MultivariateNormal(-x, torch.eye(3)), x * 2),
        (d.Independent(d.Normal(x, 1), 1), d.Independent(d.Normal(-x, 2), 1), x * 2),
    ]
    return [
        (p.log_prob(at), p.entropy(), d.kl_divergence(p, q), list(p.sample((4,)).shape))
        for p, q, at in pairs
    ], d.Uniform(x, 9).log_prob(x + 1)


def sparse_products(torch):
    dense = values(torch, 3, 2).requires_grad_()
    matrix = torch.sparse_coo_tensor([[0, 1, 1], [2, 0, 0]], [1.0, 2.0, 3.0], (2, 3))
    (product := torch.spmm(matrix, dense)).sum().backward()
    others = torch.matmul(matrix, dense), matrix @ dense[:, 0], matrix.ndim
    return product, dense.grad, matrix.to_dense(), matrix.coalesce().values(), others


def averaged_weights(torch):
    model = mlp(torch)
    average = torch.optim.swa_utils.AveragedModel(model, avg_fn=lambda a, b, n: a.lerp(b, 0.25))
    for _ in range(2):
        average.update_parameters(model)
        model[2].bias.data += 1
    return average(values(torch, 5, 3))


def a_copy_has_its_own_memory(torch):
    model = mlp(torch)
    model[2].bias = torch.nn.Parameter(model[0].bias.data[:2].clone())
    twin, state = copy.deepcopy(model), copy.deepcopy(model.state_dict())
    trained(torch, model, torch.optim.SGD(model.parameters(), 0.1))
    return twin[0].weight, state["2.bias"], repr(model[2].bias.shape), repr(torch.ones(2).long())


def batches(torch):
    data = torch.utils.data
    samples = [{"x": np.full(2, i), "y": (i / 2, "abc"[i % 3], i > 1)} for i in range(5)]

    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(5))

    joined = data.TensorDataset(torch.arange(3)) + data.Subset([(torch.tensor(7),)], [0])
    return [
        list(data.DataLoader(samples, 2)),
        list(data.DataLoader(Stream(), 2, drop_last=True)),
        list(data.DataLoader(joined, batch_sampler=[[3, 0], [1]])),
        list(data.DataLoader([np.ones(2)], None)),
        [len(x) for x in data.random_split(samples, [0.5, 0.5])],
    ]


def gradients_are_tensors_to_keep_and_replace(torch):
    first, second, given = mlp(torch)[2].bias, mlp(torch)[2].bias, torch.ones(2)
    was_none = first._grad is None
    first.grad = given
    given.div_(4)
    second._grad = first.grad
    first.grad.data = first.grad.data * 3
    found = first.grad.clone()
    first.grad.add_(1)
    first.grad = None
    return was_none, found, first.grad is None, second.grad, given


def a_spectral_norm_is_filled_before_its_first_call(torch):
    layer = torch.nn.utils.spectral_norm(torch.nn.Linear(2, 2, bias=False))
    torch.nn.init.constant_(layer.weight, 3)
    return layer(torch.ones(2)), layer.weight_orig, layer.weight


def parameters_that_are_views(torch):
    flat, model = torch.zeros(6), torch.nn.Module()
    model.a, model.b = torch.nn.Parameter(flat[:4].view(2, 2)), torch.nn.Parameter(flat[4:])
    model.register_buffer("mirror", model.a.data.t())
    flat += torch.arange(6)
    (model.a[0] * model.b).sum().backward()
    torch.optim.SGD(model.parameters(), 0.5).step()
    return model.mirror.clone(), flat.clone(), model.b


def groups_are_the_dicts_that_were_given(torch):
    class Wrapper(torch.optim.Optimizer):
        def __init__(self, groups):
            super().__init__(groups, {"lr": 0.1})
            self.inner = torch.optim.SGD(self.param_groups, 0.1)

        def step(self):
            self.inner.step()

    model = mlp(torch)
    groups = [{"params": model.parameters()}]
    optimizer = Wrapper(groups)
    groups[0]["lr"] = 0.3
    return trained(torch, model, optimizer, 3, torch.optim.lr_scheduler.ExponentialLR(optimizer, 2))


def a_subclass_of_adam_with_its_own_step(torch):
    class Signed(torch.optim.Adam):
        def step(self):
            for p in self.param_groups[0]["params"]:
                state = self.state[p]
                if not state:
                    state.update(step=0, total=torch.zeros_like(p))
                state["step"] += 1
                p.data -= state["total"].add_(p.grad.sign()) / state["step"] / 10

    model = mlp(torch)
    optimizer = Signed(model.parameters())
    return trained(torch, model, optimizer), optimizer.state_dict()["state"][3]


def loading_goes_a_module_at_a_time(torch):
    class Upgraded(torch.nn.Linear):
        _version = 2

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            super()._load_from_state_dict(state, prefix, metadata, *rest)
            self.weight.data.mul_(metadata["version"])

    model = torch.nn.Sequential(Upgraded(3, 4), torch.nn.Identity(), torch.nn.Linear(4, 3))
    torch.save(mlp(torch).state_dict(), file := io.BytesIO(), _use_new_zipfile_serialization=False)
    state = torch.load(io.BytesIO(file.getvalue()))
    state._metadata["0"]["version"] += 1
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        return model[0].weight, "size mismatch for 2.weight" in str(error)


def views_of_bytes_and_conjugates(torch):
    x, z = -torch.ones(2), torch.tensor([1 + 2j, 3j])
    x.view(torch.int32).bitwise_and_(2**31 - 1)
    z.conj()[0] += 1j
    return x, torch.view_as_real(z)


def one_flat_gradient(torch):
    model, flat = mlp(torch)[2], torch.zeros(10)
    model.weight.grad, model.bias.grad = flat[:8].view(2, 4), flat[8:]
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    for _ in range(2):
        flat.zero_()
        model(values(torch, 4)).sum().backward()
        flat /= 2
        optimizer.step()
    return flat, model.weight


def a_collate_function_copied_from_torch(torch):
    batch = [torch.ones(2), torch.zeros(2)]
    out = batch[0].new(batch[0]._typed_storage()._new_shared(4))
    return torch.stack(batch, 0, out=out.resize_(2, 2))


PROGRAMS = {
    name: function
    for name, function in list(globals().items())
    if getattr(function, "__module__", None) == __name__
    and function not in (values, filled, mlp, trained, grads)
}


def plain(value):
    """In JSON's types."""
    if isinstance(value, dict):
        return {key: plain(x) for key, x in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(x) for x in value]
    if hasattr(value, "dtype"):
        return {"type": f"{value.dtype} {list(value.shape)}", "values": value.flatten().tolist()}
    return value
