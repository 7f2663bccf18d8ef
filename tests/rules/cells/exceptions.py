"""Errors of torch's whose cause is on another line than the one that raised, or needs a word."""

from functools import partial

import torch

from tests.rules.running import faulty, healthy

raising = partial(faulty, raises="RuntimeError")
inference = partial(raising, "inference-tensor")
derivative = partial(raising, "no-derivative")
dtype = partial(raising, "dtype-mismatch")
layout = partial(raising, "layout-mismatch")
detach = partial(raising, "needs-detach")
scaler = partial(raising, "scaler-refused")
ddp = partial(
    raising,
    "ddp-reduction",
    before="""
    import contextlib
    from torch import distributed
    from torch.nn.parallel import DistributedDataParallel as DDP
    from torch.utils.checkpoint import checkpoint
    @contextlib.contextmanager
    def group():
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
        try:
            yield
        finally:
            distributed.destroy_process_group()
""",
)
checkpointed = partial(
    raising, "checkpoint-mismatch", before="from torch.utils.checkpoint import checkpoint"
)
unused = partial(raising, "no-grad-param")
custom = partial(raising, "bad-custom-backward")
inplace = partial(raising, "inplace-modified")

CELLS = [
    inference(
        "features-of-a-frozen-encoder",
        """
        encoder, head = nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 1)
        with torch.inference_mode():  # culprit
            features = encoder(torch.randn(8, 4))
        with torch.inference_mode():
            baseline = features.mean()
        head(features[:4]).sum().backward()
    """,
        fix=("inference_mode():  #", "no_grad():  #"),
    ),
    inference(
        "table-cached-during-validation",
        """
        class Rotary(nn.Linear):
            table = None
            def forward(self, x):
                if self.table is None:
                    self.table = torch.arange(4.0).cos()
                return super().forward(x) * self.table
        @torch.inference_mode()  # culprit
        def validate(model):
            return model(torch.randn(2, 4))
        model = Rotary(4, 4)
        validate(model)
        model(torch.randn(2, 4)).sum().backward()
    """,
        fix=("inference_mode", "no_grad"),
    ),
    inference(
        "made-in-an-earlier-cell",
        """
        state[0] = 1  # culprit
    """,
        before="with torch.inference_mode(): state = torch.zeros(3)",
        fix=("state[0]", "state = state.clone(); state[0]"),
    ),
    derivative(
        "floor-division",
        """
        position = torch.randn(3, requires_grad=True)
        cell = position // 2  # culprit
        loss = (position - cell).sum()
        loss.backward()
    """,
        fix=("position //", "position.detach() //"),
    ),
    derivative(
        "penalty-through-flash-attention",
        """
        from torch.nn.attention import SDPBackend, sdpa_kernel
        x = torch.randn(2, 2, 4, 8, requires_grad=True)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            y = F.scaled_dot_product_attention(x, x, x)  # culprit
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        slope.square().sum().backward()
    """,
        fix=("FLASH_ATTENTION", "MATH"),
    ),
    derivative(
        "once-differentiable",
        """
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x
            @staticmethod
            @torch.autograd.function.once_differentiable  # culprit
            def backward(ctx, gradient):
                return 2 * gradient * ctx.saved_tensors[0]
        x = torch.randn(4, requires_grad=True)
        (slope,) = torch.autograd.grad(Square.apply(x).square().sum(), x, create_graph=True)
        slope.sum().backward()
    """,
        fix=("@torch.autograd.function.once_differentiable", ""),
    ),
    derivative(
        "learned-class-weights",
        """
        logits = torch.randn(4, 3, requires_grad=True)
        weights = logits.softmax(-1).mean(0)
        F.cross_entropy(logits, torch.tensor([0, 1, 2, 0]), weights).backward()  # culprit
    """,
        fix=(", weights)", ", weights.detach())"),
    ),
    dtype(
        "numpy-data-through-a-loader",
        """
        labels = torch.from_numpy(np.ones(8, dtype=np.float32))
        inputs = torch.from_numpy(np.ones((8, 4)))  # culprit
        model = nn.Linear(4, 1)
        for x, y in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(inputs, labels), 4):
            model(x).sum().backward()
    """,
        fix=("4)))  #", "4))).float()  #"),
    ),
    dtype(
        "promoted-by-a-constant",
        """
        first, second = nn.Linear(4, 4), nn.Linear(4, 1)
        scale = torch.tensor(np.ones(4))  # culprit
        hidden = (first(torch.randn(3, 4)) * scale).relu()
        second(hidden).sum().backward()
    """,
        fix=("np.ones(4))", "np.ones(4), dtype=torch.float32)"),
    ),
    dtype(
        "float-labels",
        """
        labels = torch.randint(3, (5,))
        labels = labels.float()  # culprit
        F.cross_entropy(nn.Linear(4, 3)(torch.randn(5, 4)), labels, torch.ones(3)).backward()
    """,
        fix=(".float()", ".long()"),
    ),
    dtype(
        "integer-parameter",
        """
        start = torch.arange(3)  # culprit
        nn.Parameter(start).sum().backward()
    """,
        fix=("(3)", "(3.0)"),
    ),
    dtype(
        "complex-loss",
        """
        x = torch.randn(4, requires_grad=True)
        loss = torch.fft.fft(x).square().mean()  # culprit
        loss.backward()
    """,
        fix=(".square()", ".abs().square()"),
    ),
    dtype(
        "custom-backward-under-autocast",
        """
        class Product(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, w):
                ctx.save_for_backward(x)
                return x @ w
            @staticmethod
            def backward(ctx, gradient):
                return None, ctx.saved_tensors[0].T @ gradient  # culprit
        w = torch.randn(4, 4, requires_grad=True)
        with torch.autocast("cpu"):
            y = Product.apply(torch.randn(3, 4), w)
        y.sum().backward()
    """,
        fix=("@ gradient", "@ gradient.float()"),
    ),
    layout(
        "view-in-a-hook",
        """
        y = torch.randn(4, 3, requires_grad=True) * 2
        def log(gradient):
            gradient.view(-1).max()  # culprit
        y.register_hook(log)
        (y.T * torch.randn(3, 4)).sum().backward()
    """,
        fix=(".view", ".reshape"),
    ),
    layout(
        "write-to-an-expanded-gradient",
        """
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x * 2
            @staticmethod
            def backward(ctx, gradient):
                return gradient.mul_(2)  # culprit
        Double.apply(torch.randn(4, requires_grad=True)).sum().backward()
    """,
        fix=("mul_", "mul"),
    ),
    layout(
        "sparse-embedding-in-adam",
        """
        table = nn.Embedding(5, 3, sparse=True)
        optimizer = torch.optim.Adam(table.parameters())  # culprit
        table(torch.tensor([1])).sum().backward()
        optimizer.step()
    """,
        fix=("optim.Adam", "optim.SparseAdam"),
    ),
    detach(
        "mean-of-losses-in-numpy",
        """
        model = nn.Linear(2, 1)
        loss = model(torch.ones(3, 2)).sum()
        loss.backward()
        np.mean([loss, loss])  # culprit
    """,
        fix=("[loss, loss]", "[loss.item()]"),
    ),
    detach(
        "out",
        """
        y = nn.Linear(2, 1)(torch.ones(3, 2))
        torch.add(y, 1, out=torch.empty(3, 1)).sum().backward()  # culprit
    """,
        fix=(", out=torch.empty(3, 1)", ""),
    ),
    detach(
        "copy-of-a-model-that-keeps-its-output",
        """
        class Remembering(nn.Linear):
            def forward(self, x):
                self.last = super().forward(x)  # culprit
                return self.last
        model = Remembering(2, 2)
        model(torch.ones(2)).sum().backward()
        copy.deepcopy(model)
    """,
        fix=("return self.last", "y, self.last = self.last, self.last.detach(); return y"),
    ),
    detach(
        "flag-of-a-result",
        """
        target = nn.Linear(2, 1)(torch.ones(3, 2))
        target.requires_grad = False  # culprit
    """,
        fix=("target.requires_grad = False", "target = target.detach()"),
    ),
    scaler(
        "half-parameters",
        """
        model = nn.Linear(4, 1)
        model.half()  # culprit
        optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu", 2)
        scaler.scale(model(torch.ones(2, 4).to(model.bias)).sum()).backward()
        scaler.step(optimizer)
    """,
        raises="ValueError",
        fix=("model.half()", ""),
    ),
    scaler(
        "optimizer-of-another-model",
        """
        model = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)  # culprit
        model, scaler = nn.Linear(4, 1), torch.amp.GradScaler("cpu")
        scaler.scale(model(torch.ones(2, 4)).sum()).backward()
        scaler.step(optimizer)
    """,
        raises="AssertionError",
        fix=("model, scaler = nn.Linear(4, 1),", "scaler ="),
    ),
    scaler(
        "unscaled-for-each-micro-batch",
        """
        model = nn.Linear(4, 1)
        optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu")
        for x in torch.randn(2, 3, 4):
            scaler.scale(model(x).sum()).backward()
            scaler.unscale_(optimizer)  # culprit
        scaler.step(optimizer)
    """,
        fix=("    scaler.unscale_", "scaler.unscale_"),
    ),
    ddp(
        "layer-that-is-never-called",
        """
        class Net(nn.Linear):
            def __init__(self):
                super().__init__(2, 2)
                self.spare = nn.Linear(2, 2)  # culprit
        with group():
            model = DDP(Net())
            for _ in range(2):
                model(torch.ones(2, 2)).sum().backward()
    """,
        fix=("self.spare = nn.Linear(2, 2)", ""),
    ),
    ddp(
        "output-left-out-of-the-loss",
        """
        class Net(nn.Linear):
            def __init__(self):
                super().__init__(2, 2)
                self.side = nn.Linear(2, 1)
            def forward(self, x):
                side = self.side(x)  # culprit
                return super().forward(x), side
        with group():
            model = DDP(Net())
            for _ in range(2):
                main, side = model(torch.ones(2, 2))
                main.sum().backward()
    """,
        fix=("main.sum()", "(main + side).sum()"),
    ),
    ddp(
        "shared-layer-in-reentrant-checkpoints",
        """
        class Net(nn.Sequential):
            def forward(self, x):
                x = self[0](x)
                for _ in range(2):
                    x = checkpoint(self[1], x, use_reentrant=True)  # culprit
                return x
        with group():
            model = DDP(Net(nn.Linear(2, 2), nn.Linear(2, 2)))
            model(torch.ones(2, 2)).sum().backward()
    """,
        fix=("reentrant=True", "reentrant=False"),
    ),
    checkpointed(
        "cache-that-grows",
        """
        layer, cache = nn.Linear(4, 4), []
        def attend(x):
            cache.append(layer(x))
            return torch.cat(cache).sin()
        y = checkpoint(attend, torch.randn(2, 4), use_reentrant=False)  # culprit
        y.sum().backward()
    """,
        raises="CheckpointError",
        fix=("cache.append(layer(x))", "cache = [layer(x)]"),
    ),
    checkpointed(
        "reentrant-under-grad",
        """
        x = torch.randn(2, 4, requires_grad=True)
        y = checkpoint(torch.tanh, x, use_reentrant=True)  # culprit
        torch.autograd.grad(y.sum(), x)
    """,
        fix=("reentrant=True", "reentrant=False"),
    ),
    unused(
        "column-taken-afterwards",
        """
        x = torch.randn(5, 2, requires_grad=True)
        u = x.sin().sum()
        time = x[:, 0]  # culprit
        torch.autograd.grad(u, time)
    """,
        fix=("(u, time)", "(u, x)[0][:, 0]"),
    ),
    unused(
        "column-taken-afterwards-and-allowed",
        """
        x = torch.randn(5, 2, requires_grad=True)
        u = x.sin().sum()
        time = x[:, 0]  # culprit
        torch.autograd.grad(u, time, allow_unused=True, materialize_grads=True)
    """,
        raises=None,
        fix=("(u, time,", "(u, x,"),
    ),
    unused(
        "none-that-is-then-used",
        """
        used = torch.ones(2, requires_grad=True)
        spare = torch.ones(2, requires_grad=True)  # culprit
        gradients = torch.autograd.grad(used.sum(), [used, spare], allow_unused=True)
        [gradient.norm() for gradient in gradients]
    """,
        raises="AttributeError",
        fix=("[used, spare]", "[used]"),
    ),
    unused(
        "switched-on-afterwards",
        """
        x = torch.randn(5, 2)
        score = nn.Linear(2, 1)(x).sum()
        x.requires_grad_()  # culprit
        torch.autograd.grad(score, x)
    """,
        fix=("randn(5, 2)", "randn(5, 2, requires_grad=True)"),
    ),
    unused(
        "frozen-among-the-inputs",
        """
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
        model[0].requires_grad_(False)  # culprit
        torch.autograd.grad(model(torch.randn(3, 2)).sum(), list(model.parameters()))
    """,
        fix=("list(model.", "list(model[1]."),
    ),
    custom(
        "hook-that-changes-the-dtype",
        """
        w, mask = torch.randn(4, requires_grad=True), torch.tensor(np.ones(4))
        w.register_hook(lambda gradient: gradient * mask)  # culprit
        (w * 2).sum().backward()
    """,
        fix=("* mask", "* mask.float()"),
    ),
    custom(
        "saved-tensors-not-unpacked",
        """
        class Sine(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x.sin()
            @staticmethod
            def backward(ctx, gradient):
                x = ctx.saved_tensors
                return gradient * x.cos()  # culprit
        Sine.apply(torch.randn(4, requires_grad=True)).sum().backward()
    """,
        raises="AttributeError",
        fix=("x = ctx", "(x,) = ctx"),
    ),
    custom(
        "pruned-through-data",
        """
        w = torch.randn(4, requires_grad=True)
        loss = (w * 2).sum()
        w.data = w.data[:3]  # culprit
        (w * 2).sum().backward()
    """,
        fix=("w.data = w.data[:3]", "loss.backward(); w = nn.Parameter(torch.ones(3))"),
    ),
    inplace(
        "base-of-a-chunk",
        """
        def gated(x):
            gate, value = x.chunk(2)
            x.mul_(2)  # culprit
            return gate * value
        gated(torch.randn(4, requires_grad=True).clone()).sum().backward()
    """,
        fix=("x.mul_(2)", "x = x * 2"),
    ),
    healthy(
        "errors-that-are-expected",
        """
        model = nn.Linear(2, 1)
        y = model(torch.ones(3, 2))
        for attempt in (y.numpy, lambda: y.T.expand(2, 3).view(-1), lambda: model(y.double())):
            try:
                attempt()
            except RuntimeError:
                pass
        spare = torch.ones(1, requires_grad=True)
        try:
            torch.autograd.grad(y.sum(), [model.weight, spare], retain_graph=True)
        except RuntimeError:
            torch.autograd.grad(y.sum(), [model.weight, spare], allow_unused=True)
    """,
    ),
    healthy(
        "second-derivative-with-a-fallback",
        """
        x = torch.randn(4, 8, requires_grad=True)
        def penalise(distance):
            (slope,) = torch.autograd.grad(distance.square().sum(), x, create_graph=True)
            slope.square().sum().backward()
        try:
            penalise(torch.cdist(x, torch.ones(3, 8), p=1))
        except RuntimeError:
            penalise((x[:, None] - 1).abs().sum(-1))
    """,
    ),
]

if torch.__version__ < "2.14":  # By 2.16 this second derivative exists.
    CELLS.append(
        derivative(
            "penalty-through-a-distance",
            """
        x = torch.randn(4, 8, requires_grad=True)
        score = torch.cdist(x, torch.randn(3, 8), p=1)  # culprit
        (slope,) = torch.autograd.grad(score.square().sum(), x, create_graph=True)
        slope.square().sum().backward()
    """,
            raises="NotImplementedError",
            fix=(
                "torch.cdist(x, torch.randn(3, 8), p=1)",
                "(x[:, None] - torch.randn(3, 8)).norm(dim=-1)",
            ),
        )
    )
