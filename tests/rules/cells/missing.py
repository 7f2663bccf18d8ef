"""Faults that leave a parameter without its gradient."""

from functools import partial

from tests.rules.running import faulty

cut = partial(faulty, "graph-cut")
no_grad = partial(faulty, "no-grad-param")

PAIR = """
    enc, dec = nn.Linear(6, 4), nn.Linear(4, 6)
    opt = torch.optim.SGD([*enc.parameters(), *dec.parameters()], lr=0.1)
    x = torch.randn(8, 6)
"""

CELLS = [
    cut("data-attribute", """
        code = enc(x).data  # culprit
        F.mse_loss(dec(code), x).backward()
        opt.step()
    """, fix=(".data", ""), before=PAIR),
    cut("no-grad-around-the-encoder", """
        with torch.no_grad():
            code = enc(x)  # culprit
        F.mse_loss(dec(code), x).backward()
        opt.step()
    """, fix=("no_grad", "enable_grad"), before=PAIR),
    cut("decorated-helper", """
        @torch.no_grad()
        def predict(batch):
            return dec(enc(batch))  # culprit
        F.mse_loss(predict(x), x).backward()
    """, fix=("@torch.no_grad()", ""), raises="RuntimeError", before=PAIR),
    cut("list-of-losses-rewrapped", """
        losses = [F.mse_loss(dec(enc(row)), row) for row in x]
        loss = torch.tensor(losses, requires_grad=True).mean()  # culprit
        loss.backward()
        opt.step()
    """, fix=("torch.tensor(losses, requires_grad=True)", "torch.stack(losses)"), before=PAIR),
    cut("variable-wrapper", """
        loss = F.mse_loss(dec(enc(x)), x)
        loss = torch.autograd.Variable(loss, requires_grad=True)  # culprit
        loss.backward()
        opt.step()
    """, fix=("loss = torch.autograd", "_ = torch.autograd"), before=PAIR),
    cut("parameter-made-in-forward", """
        masked = nn.Parameter(enc.weight * (torch.rand(4, 6) > 0.5))  # culprit
        F.mse_loss(dec(F.linear(x, masked, enc.bias)), x).backward()
        opt.step()
    """, fix=("nn.Parameter", ""), before=PAIR),
    cut("legacy-constructor", """
        code = enc(x)
        code = torch.FloatTensor(code.tolist())  # culprit
        F.mse_loss(dec(code), x).backward()
        opt.step()
    """, fix=("torch.FloatTensor(code.tolist())", "code"), before=PAIR),
    cut("sample-for-rsample", """
        noise = torch.distributions.Normal(enc(x), 1.0)
        z = noise.sample()  # culprit
        F.mse_loss(dec(z), x).backward()
        opt.step()
    """, fix=(".sample", ".rsample"), before=PAIR),
    cut("thresholded", """
        p = dec(enc(x)).sigmoid()
        hard = (p > 0.5).float()  # culprit
        (hard - (x > 0).float()).square().mean().backward()
    """, fix=("(p > 0.5).float()", "p"), raises="RuntimeError", before=PAIR),
    cut("indices-of-max", """
        _, choice = enc(x).max(dim=1)  # culprit
        F.mse_loss(dec(F.one_hot(choice, 4).float()), x).backward()
        opt.step()
    """, fix=("F.one_hot(choice, 4).float()", "enc(x).softmax(1)"), before=PAIR),
    cut("penalty-as-a-float", """
        penalty = sum(p.square().sum().item() for p in enc.parameters())  # culprit
        loss = F.mse_loss(dec(enc(x)), x) + 0.01 * penalty
        loss.backward()
        opt.step()
    """, fix=(".item()", ""), before=PAIR),
    cut("penalty-without-create-graph", """
        x.requires_grad_()
        score = dec(enc(x).tanh()).sum()
        (slope,) = torch.autograd.grad(score, x, retain_graph=True)  # culprit
        (score + 10 * (slope.norm(dim=1) - 1).square().mean()).backward()
        opt.step()
    """, fix=("retain_graph", "create_graph"), before=PAIR),
    cut("rebound-under-no-grad", """
        w = torch.ones(3, requires_grad=True)
        for _ in range(3):
            (w - 2).square().sum().backward()
            with torch.no_grad():
                w = w - 0.1 * w.grad  # culprit
    """, fix=("w = w - 0.1 * w.grad", "w -= 0.1 * w.grad; w.grad = None"), raises="RuntimeError"),
    cut("inner-loop-on-a-copy", """
        learner = copy.deepcopy(enc)  # culprit
        inner = torch.optim.SGD(learner.parameters(), lr=0.1)
        learner(x).square().mean().backward()
        inner.step()
        inner.zero_grad()
        F.mse_loss(dec(learner(x)), x).backward()
        opt.step()
    """, fix=("dec(learner(x))", "dec(torch.func.functional_call(enc, dict(enc.named_parameters()), x))"),
        before=PAIR),
    cut("python-math", """
        w = torch.tensor(2.0, requires_grad=True)
        y = math.exp(w)  # culprit
        loss = (torch.tensor(y) - 1) ** 2
        loss.backward()
    """, fix=("math.exp", "torch.exp", "torch.tensor(y)", "y"), raises="RuntimeError"),
    cut("matrix-from-angles", """
        angle = nn.Parameter(torch.tensor(0.3))
        opt = torch.optim.SGD([angle], lr=0.1)
        c, s = angle.cos(), angle.sin()
        turn = torch.tensor([[c, -s], [s, c]], requires_grad=True)  # culprit
        (turn @ torch.ones(2)).sum().backward()
        opt.step()
    """, fix=("torch.tensor([[c, -s], [s, c]], requires_grad=True)",
              "torch.stack([c, -s, s, c]).view(2, 2)")),
    cut("written-into-weight-data", """
        dec.weight.data = enc(x[:6]) # culprit
        dec(torch.ones(2, 4)).sum().backward()
        opt.step()
    """, fix=("dec.weight.data", "w", "dec(torch.ones(2, 4))",
              "F.linear(torch.ones(2, 4), w + dec.weight, dec.bias)"), before=PAIR),
    cut("float-has-no-backward", """
        loss = F.mse_loss(dec(enc(x)), x).item()  # culprit
        loss.backward()
    """, fix=(".item()", ""), raises="AttributeError", before=PAIR),
    no_grad("term-never-added", """
        body, main, aux = nn.Linear(4, 4), nn.Linear(4, 1), nn.Linear(4, 1)
        opt = torch.optim.Adam(nn.ModuleList([body, main, aux]).parameters())
        for x in torch.randn(3, 5, 4):
            h = body(x)
            extra = aux(h).square().mean()  # culprit
            print(extra.item())
            loss = main(h).square().mean()
            opt.zero_grad()
            loss.backward()
            opt.step()
    """, fix=("loss.backward", "(loss + extra).backward")),
    no_grad("converted-after-requires-grad", """
        w = torch.zeros(3, requires_grad=True).double()  # culprit
        opt = torch.optim.SGD([w], lr=0.1)
    """, fix=(", requires_grad=True).double()", ").double().requires_grad_()"), raises="ValueError"),
    no_grad("rebound-by-update", """
        w = torch.ones(3, requires_grad=True)
        for _ in range(3):
            (w - 2).square().sum().backward()
            w = w - 0.1 * w.grad  # culprit
    """, fix=("w = w - 0.1 * w.grad", "with torch.no_grad(): w -= 0.1 * w.grad; w.grad = None"),
        raises="TypeError"),
    no_grad("saliency-of-a-view", """
        image = torch.randn(3, 4, requires_grad=True)
        image = image.unsqueeze(0)  # culprit
        nn.Linear(4, 1)(image).sum().backward()
        print(image.grad)
    """, fix=("unsqueeze(0)", "unsqueeze(0).detach().requires_grad_()")),
    no_grad("optimizer-of-the-old-model", """
        net = nn.Linear(3, 1)
        opt = torch.optim.SGD(net.parameters(), lr=0.1)
        net = nn.Linear(3, 1)  # culprit
        net(torch.randn(4, 3)).sum().backward()
        opt.step()
    """, fix=("net(torch", "opt = torch.optim.SGD(net.parameters()); net(torch")),
    no_grad("optimizer-of-the-original", """
        original = nn.Linear(3, 1)
        net = copy.deepcopy(original)
        opt = torch.optim.SGD(original.parameters(), lr=0.1)  # culprit
        net(torch.randn(4, 3)).sum().backward()
        opt.step()
    """, fix=("original.parameters", "net.parameters")),
    no_grad("requires-grad-forgotten", """
        w = torch.ones(3, requires_grad=True)
        b = torch.zeros(3)  # culprit
        opt = torch.optim.SGD([w, b], lr=0.1)
        (w + b).square().sum().backward()
        opt.step()
    """, fix=("zeros(3)", "zeros(3, requires_grad=True)")),
    no_grad("everything-frozen", """
        net = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
        for p in net.parameters():
            p.requires_grad = False  # culprit
        net(torch.randn(4, 3)).sum().backward()
    """, fix=("net(torch", "net[1].requires_grad_(True); net(torch"), raises="RuntimeError"),
    no_grad("cleared-before-the-step", """
        F.mse_loss(dec(enc(x)), x).backward()
        opt.zero_grad()  # culprit
        opt.step()
    """, fix=("opt.zero_grad()", "", "opt.step()", "opt.step(); opt.zero_grad()"), before=PAIR),
    no_grad("scaled-parameter-attribute", """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc = nn.Linear(3, 3)
                self.shift = nn.Parameter(torch.randn(3)) * 0.01  # culprit
            def forward(self, x):
                return self.fc(x) + self.shift
        net = Net()
        opt = torch.optim.SGD(net.parameters(), lr=0.1)
        net(torch.randn(4, 3)).sum().backward()
        opt.step()
    """, fix=("(3)) * 0.01", "(3) * 0.01)")),
    no_grad("layers-in-a-plain-list", """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.hidden = list(nn.Linear(3, 3) for _ in range(2))  # culprit
                self.out = nn.Linear(3, 1)
            def forward(self, x):
                for layer in self.hidden:
                    x = layer(x).tanh()
                return self.out(x)
        net = Net()
        opt = torch.optim.SGD(net.parameters(), lr=0.1)
        net(torch.randn(4, 3)).sum().backward()
        opt.step()
    """, fix=("= list(", "= nn.ModuleList(")),
    no_grad("slice-taken-afterwards", """
        points = torch.rand(5, 2, requires_grad=True)
        u = nn.Linear(2, 1)(points)
        t = points[:, 1]  # culprit
        torch.autograd.grad(u.sum(), t)
    """, fix=("u.sum(), t", "u.sum(), points"), raises="RuntimeError"),
]  # fmt: skip
