"""Faults that end in an exception."""

from functools import partial

from tests.rules.running import faulty

inplace = partial(faulty, "inplace-modified", raises="RuntimeError")
freed = partial(faulty, "graph-freed", raises="RuntimeError")
device = partial(faulty, "device-mismatch", raises="RuntimeError")
custom = partial(faulty, "bad-custom-backward", raises="RuntimeError")
non_scalar = partial(faulty, "non-scalar-backward", raises="RuntimeError")

CELLS = [
    inplace("dropout-after-sigmoid", """
        net = nn.Sequential(nn.Linear(4, 8), nn.Sigmoid(), nn.Dropout(0.5, inplace=True))
        out = net(torch.randn(3, 4))  # culprit
        out.sum().backward()
    """, fix=("inplace=True", "inplace=False")),
    inplace("through-a-view", """
        w = torch.randn(4, 6, requires_grad=True)
        p = w.softmax(-1)
        first = p[:, 0]
        first.zero_()  # culprit
        p.square().sum().backward()
    """, fix=("softmax(-1)", "softmax(-1).clone()")),
    inplace("label-buffer-refilled", """
        net, label = nn.Linear(3, 1), torch.ones(5, 1)
        real = F.binary_cross_entropy_with_logits(net(torch.randn(5, 3)), label)
        label.fill_(0)  # culprit
        fake = F.binary_cross_entropy_with_logits(net(torch.randn(5, 3)), label)
        (real + fake).backward()
    """, fix=("label.fill_(0)", "label = torch.zeros(5, 1)")),
    inplace("normalised-in-place", """
        z = nn.Linear(5, 4)(torch.randn(6, 5))
        z /= z.norm(dim=-1, keepdim=True)  # culprit
        z.sum().backward()
    """, fix=("z /= z", "z = z / z")),
    inplace("weights-clipped-before-backward", """
        net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
        loss = net(torch.randn(5, 4)).mean()
        with torch.no_grad():
            for p in net.parameters():
                p.clamp_(-0.1, 0.1)  # culprit
        loss.backward()
    """, fix=("loss.backward()", "", ".mean()", ".mean().backward()")),
    inplace("retained-state", """
        cell = nn.GRUCell(3, 5)
        opt, h = torch.optim.SGD(cell.parameters(), lr=0.1), torch.zeros(2, 5)
        for x in torch.randn(4, 2, 3):
            h = cell(x, h)
            opt.zero_grad()
            h.square().mean().backward(retain_graph=True)
            opt.step()  # culprit
    """, fix=("cell(x, h)", "cell(x, h.detach())", "retain_graph=True", "")),
    inplace("slices-scaled-twice", """
        x = nn.Linear(3, 4)(torch.randn(5, 3))
        gain = torch.rand(5, requires_grad=True)
        x[:, 0] = x[:, 0] * gain  # culprit
        x.sum().backward()
    """, fix=("= x[:, 0] *", "= x[:, 0].clone() *")),
    inplace("leaf-updated-with-grad-on", """
        w = torch.ones(3, requires_grad=True)
        w.square().sum().backward()
        w -= 0.1 * w.grad  # culprit
    """, fix=("w -=", "with torch.no_grad(): w -=")),
    inplace("out-argument", """
        scale, w = torch.rand(4), torch.randn(4, requires_grad=True)
        loss = (w * scale).sum()
        torch.add(scale, 1, out=scale)  # culprit
        loss.backward()
    """, fix=(", out=scale", "")),
    inplace("model-from-earlier-cell", """
        loss = net(torch.randn(4, 3)).sum()
        net.load_state_dict(saved)  # culprit
        loss.backward()
    """, fix=("loss.backward()", "", ".sum()", ".sum().backward()"), before="""
        net = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
        saved = copy.deepcopy(net.state_dict())
    """),
    freed("running-loss", """
        net, total = nn.Linear(4, 1), 0
        for x in torch.randn(3, 5, 4):
            loss = net(x).square().mean()
            total = total + loss  # culprit
            total.backward()
    """, fix=("total.backward", "loss.backward", "+ loss ", "+ loss.item() ")),
    freed("gan-without-detach", """
        gen, critic = nn.Sequential(nn.Linear(2, 4), nn.Tanh()), nn.Linear(4, 1)
        opt = torch.optim.SGD(critic.parameters(), lr=0.1)
        fake = gen(torch.randn(8, 2))  # culprit
        F.softplus(critic(fake)).mean().backward()
        opt.step()
        F.softplus(-critic(fake)).mean().backward()
    """, fix=("(critic(fake))", "(critic(fake.detach()))")),
    freed("transformed-once", """
        log_scale = torch.zeros((), requires_grad=True)
        opt = torch.optim.Adam([log_scale])
        scale = log_scale.exp()  # culprit
        for x in torch.randn(3, 10):
            opt.zero_grad()
            ((x / scale).square().mean() + scale.log()).backward()
            opt.step()
    """, fix=("    opt.zero_grad()", "    scale = log_scale.exp(); opt.zero_grad()")),
    freed("grad-then-backward", """
        net, x = nn.Sequential(nn.Linear(2, 4), nn.Tanh()), torch.randn(5, 2, requires_grad=True)
        y = net(x)  # culprit
        (slope,) = torch.autograd.grad(y.sum(), x)
        y.square().mean().backward()
    """, fix=("y.sum(), x", "y.sum(), x, retain_graph=True")),
    freed("state-kept-on-the-module", """
        class Leaky(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc, self.memory = nn.Linear(3, 3), torch.zeros(3)
            def forward(self, x):
                drive = self.fc(x).tanh()
                self.memory = 0.9 * self.memory + drive  # culprit
                return self.memory.square()
        net = Leaky()
        for x in torch.randn(3, 3):
            net(x).sum().backward()
    """, fix=("0.9 * self.memory", "0.9 * self.memory.detach()")),
    freed("freed-in-earlier-cell", """
        loss = head(features).sum()  # culprit
        loss.backward()
    """, fix=("(features)", "(features.detach())"), before="""
        head, features = nn.Linear(3, 1), nn.Linear(3, 3)(torch.randn(2, 3)).tanh()
        features.sum().backward()
    """),
    device("table-is-no-buffer", """
        class Positions(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc = nn.Linear(4, 4)
                self.table = torch.randn(6, 4)
            def forward(self, x):
                return self.fc(x) + self.table[: len(x)]  # culprit
        net = Positions().to("meta")
        net(torch.randn(5, 4, device="meta")).sum().backward()
    """, fix=("self.table = torch.randn(6, 4)", "self.register_buffer('table', torch.randn(6, 4))")),
    device("result-of-to-dropped", """
        net, x, y = nn.Linear(4, 2).to("meta"), torch.randn(3, 4, device="meta"), torch.randn(3, 2)
        y.to("meta")
        loss = (net(x) - y).square().mean()  # culprit
        loss.backward()
    """, fix=('\ny.to("meta")', '\ny = y.to("meta")')),
    device("concatenated", """
        token = nn.Parameter(torch.zeros(1, 4, device="meta"))
        patches = torch.randn(5, 4)
        both = torch.cat([token, patches])  # culprit
        both.sum().backward()
    """, fix=("randn(5, 4)", 'randn(5, 4, device="meta")')),
    device("mask-made-in-backward", """
        class Gate(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x * 2
            @staticmethod
            def backward(ctx, grad):
                return grad * torch.full(grad.shape, 2.0)  # culprit
        Gate.apply(torch.ones(3, device="meta", requires_grad=True)).sum().backward()
    """, fix=("2.0)", "2.0, device=grad.device)")),
    custom("transposed-gradient", """
        class Project(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, w):
                ctx.save_for_backward(x, w)
                return x @ w
            @staticmethod
            def backward(ctx, grad):
                x, w = ctx.saved_tensors
                return grad @ w.T, grad.T @ x
        w = torch.randn(4, 3, requires_grad=True)
        Project.apply(torch.randn(5, 4), w).sum().backward()  # culprit
    """, fix=("grad.T @ x", "x.T @ grad")),
    custom("gradient-for-a-number", """
        class Reverse(torch.autograd.Function):
            @staticmethod
            def forward(ctx, strength, x):
                return x.view_as(x)
            @staticmethod
            def backward(ctx, grad):
                return -grad, None
        y = Reverse.apply(0.5, torch.ones(3, requires_grad=True))  # culprit
        y.sum().backward()
    """, fix=("-grad, None", "None, -grad")),
    custom("two-outputs-one-argument", """
        class Halves(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x * 2, x * 3
            @staticmethod
            def backward(ctx, a):
                return a * 2
        a, b = Halves.apply(torch.ones(3, requires_grad=True))  # culprit
        (a + b).sum().backward()
    """, fix=("ctx, a)", "ctx, a, b)", "a * 2", "a * 2 + b * 3"), raises="TypeError"),
    custom("return-forgotten", """
        class Binarise(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x.sign()
            @staticmethod
            def backward(ctx, grad):
                grad.clamp(-1, 1)
        first, second = nn.Linear(3, 4), nn.Linear(4, 1)
        h = Binarise.apply(first(torch.randn(5, 3)))  # culprit
        second(h).sum().backward()
    """, fix=("grad.clamp", "return grad.clamp"), raises=None),
    non_scalar("model-output", """
        out = nn.Linear(3, 2)(torch.randn(4, 3))
        out.backward()  # culprit
    """, fix=("out.backward", "out.mean().backward")),
    non_scalar("autograd-grad", """
        x = torch.linspace(0, 1, 9, requires_grad=True)
        u = x.sin()
        (du,) = torch.autograd.grad(u, x, create_graph=True)  # culprit
    """, fix=("(u, x,", "(u, x, torch.ones_like(u),")),
    non_scalar("reduced-over-one-axis", """
        def train(net, x):
            loss = (net(x) - x).square().sum(dim=1)
            torch.autograd.backward([loss])  # culprit
        train(nn.Linear(3, 3), torch.randn(6, 3))
    """, fix=("dim=1", "")),
    non_scalar("gradient-of-wrong-shape", """
        y = torch.ones(3, requires_grad=True) * 2
        y.backward(torch.ones(2))  # culprit
    """, fix=("torch.ones(2)", "torch.ones_like(y)")),
]  # fmt: skip
