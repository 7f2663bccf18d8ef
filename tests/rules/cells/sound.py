"""Healthy cells that look like faults."""

from tests.rules.cells.loops import MODEL, THREADS
from tests.rules.running import healthy

CELLS = [
    healthy("truncated-backpropagation", """
        lstm, head, state = nn.LSTM(3, 8), nn.Linear(8, 1), None
        opt = torch.optim.Adam([*lstm.parameters(), *head.parameters()])
        for chunk in torch.randn(12, 20, 2, 3):
            out, state = lstm(chunk, state)
            opt.zero_grad()
            head(out).square().mean().backward()
            opt.step()
            state = tuple(part.detach() for part in state)
    """),
    healthy("logging", """
        history, total, best = [], 0, None
        for x in batches:
            out = net(x)
            loss = out.square().mean()
            accuracy = (out.argmax(1) == 0).float().mean().item()
            history.append((loss.item(), loss.detach(), out.detach().numpy(), accuracy))
            loss = loss + torch.tensor(0.25) + 0.5 * math.log(2 * math.pi)
            opt.zero_grad(set_to_none=False)
            loss.backward()
            print([p.grad.norm() for p in net.parameters()], sum(p.norm() for p in net.parameters()))
            opt.step()
            total += loss.detach()
            best = loss if best is None or loss < best else best
    """, before=MODEL),
    healthy("grad-scaler-finding-its-scale", """
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24)
        for x in batches:
            opt.zero_grad()
            with torch.autocast("cpu", dtype=torch.float16):
                loss = (net(x).float() - 1).square().mean()
            scaler.scale(loss).backward()
            scaler.unscale_(opt)
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            scaler.step(opt)
            scaler.update()
        assert scaler.get_scale() < 2.0**24
    """, before=MODEL),
    healthy("grad-scaler-overflowing-the-loss", """
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127)
        for x in batches:
            opt.zero_grad()
            scaler.scale((net(x) - 3).square().sum()).backward()
            scaler.step(opt)
            scaler.update()
        assert scaler.get_scale() < 2.0**127
    """, before=MODEL),
    healthy("gradient-penalty", """
        for real in batches:
            mixed = (real * 0.5).requires_grad_()
            (slope,) = torch.autograd.grad(net(mixed).sum(), mixed, create_graph=True)
            loss = net(real).mean() + 10 * (slope.norm(dim=1) - 1).square().mean()
            opt.zero_grad()
            loss.backward()
            opt.step()
    """, before=MODEL),
    healthy("meta-learning", """
        for x in batches[:7]:
            fast = dict(net.named_parameters())
            for _ in range(6):
                inner = torch.func.functional_call(net, fast, x).square().mean()
                steps = torch.autograd.grad(inner, list(fast.values()), create_graph=True)
                fast = {k: v - 0.1 * g for (k, v), g in zip(fast.items(), steps)}
            opt.zero_grad()
            torch.func.functional_call(net, fast, x).square().mean().backward()
            opt.step()
    """, before=MODEL),
    healthy("reinforce", """
        policy, critic = nn.Linear(4, 3), nn.Linear(4, 1)
        opt = torch.optim.Adam([*policy.parameters(), *critic.parameters()])
        for episode in range(7):
            terms = []
            for state in torch.randn(15, 4):
                choice = torch.distributions.Categorical(logits=policy(state))
                action = choice.sample()
                reward, value = float(action.item() == 1), critic(state).squeeze()
                terms.append(-choice.log_prob(action) * (reward - value.item()) + (value - reward) ** 2)
            opt.zero_grad()
            torch.stack(terms).sum().backward()
            opt.step()
    """),
    healthy("actor-waits-while-critic-trains", """
        actor, kept = nn.Linear(4, 1), []
        for x in batches:
            kept.append(actor(x).mean())
            opt.zero_grad()
            net(x).square().mean().backward()
            opt.step()
        torch.stack(kept).sum().backward()
    """, before=MODEL),
    healthy("straight-through-quantiser", """
        enc, dec, book = nn.Linear(4, 3), nn.Linear(3, 4), nn.Embedding(5, 3)
        opt = torch.optim.Adam(nn.ModuleList([enc, dec, book]).parameters())
        x = torch.randn(8, 4)
        z = enc(x)
        q = book(torch.cdist(z, book.weight).argmin(1))
        loss = F.mse_loss(dec(z + (q.round() - z).detach()), x)
        (loss + F.mse_loss(q, z.detach()) + 0.25 * F.mse_loss(z, q.detach())).backward()
        opt.step()
    """),
    healthy("surrogate-loss", """
        out = net(batches[0])
        soft, hard = out.sigmoid().mean(), (out > 0).float().mean()
        (soft + (hard - soft).detach()).backward()
        opt.step()
    """, before=MODEL),
    healthy("zero-initialised-gates", """
        block, norm, gate = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4)
        alpha, scale = nn.Parameter(torch.zeros(())), nn.Parameter(torch.full((4,), 1e-6))
        others = [nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.Linear(4, 4)) for _ in range(3)]
        for p in (norm.weight, gate.weight, gate.bias):
            nn.init.zeros_(p)
        x = torch.randn(8, 4)
        x = x + norm(block(x))
        x = x + alpha * others[0](x) + gate(x) * others[1](x) + scale * others[2](x)
        x.square().mean().backward()
    """),
    healthy("satisfied-hinge", """
        bound = nn.Parameter(torch.tensor(0.1))
        loss = net(batches[0]).square().mean() + (bound.abs() - 1).relu().mean()
        loss.backward()
    """, before=MODEL),
    healthy("warm-up-weight-of-zero", """
        extra = nn.Linear(4, 1)
        opt.add_param_group({"params": extra.parameters()})
        (net(batches[0]).square().mean() + 0.0 * extra(batches[0]).exp().mean()).backward()
        opt.step()
    """, before=MODEL),
    healthy("experts-not-chosen", """
        class Mixture(nn.Module):
            def __init__(self):
                super().__init__()
                self.router = nn.Linear(4, 8)
                self.experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(8))
            def forward(self, x):
                weight, choice = self.router(x).softmax(-1).max(-1)
                out = torch.zeros_like(x)
                for number, expert in enumerate(self.experts):
                    rows = choice == number
                    if rows.any():
                        out[rows] = weight[rows, None] * expert(x[rows])
                return out
        net = Mixture()
        opt = torch.optim.Adam(net.parameters())
        net(torch.randn(3, 4)).square().mean().backward()
        opt.step()
    """),
    healthy("heads-take-turns", """
        heads = nn.ModuleList(nn.Linear(1, 1) for _ in range(3))
        opt.add_param_group({"params": heads.parameters()})
        for step, x in enumerate(batches):
            opt.zero_grad()
            heads[step % 3](net(x)).square().mean().backward()
            opt.step()
    """, before=MODEL),
    healthy("teacher-inside-the-model", """
        pair = nn.ModuleDict({"student": net, "teacher": copy.deepcopy(net)})
        opt = torch.optim.SGD(pair.parameters(), lr=0.1)
        for x in batches:
            opt.zero_grad()
            F.mse_loss(net(x + 0.1), pair.teacher(x).detach()).backward()
            opt.step()
            for slow, fast in zip(pair.teacher.parameters(), net.parameters()):
                slow.data = 0.99 * slow.data + 0.01 * fast.data
    """, before=MODEL),
    healthy("only-the-critic-steps", """
        gen = nn.Linear(2, 4)
        gen_opt = torch.optim.Adam(gen.parameters())
        opt = torch.optim.Adam(net.parameters())
        net(gen(torch.randn(5, 2)).detach()).mean().backward()
        opt.step()
    """, before=MODEL),
    healthy("linear-probe-without-optimizer", """
        with torch.no_grad():
            features = net[:2](batches[0])
        nn.Linear(8, 2)(features).square().mean().backward()
    """, before=MODEL),
    healthy("projected-gradient-attack", """
        x = batches[0]
        for _ in range(80):
            x = x.detach().requires_grad_()
            net(x).sum().backward()
            x = x + 0.01 * x.grad.sign()
    """, before=MODEL),
    healthy("saliency-at-a-hidden-layer", """
        hidden = net[:2](batches[0]).detach().requires_grad_()
        hidden.tanh().sum().backward()
        print(hidden.grad)
        kept = net[0](batches[0])
        kept.retain_grad()
        kept.sum().backward()
        print(kept.grad)
    """, before=MODEL),
    healthy("backward-in-two-stages", """
        first = net[:2](batches[0])
        bridge = first.detach().requires_grad_()
        net[2](bridge).sum().backward()
        first.backward(bridge.grad)
        opt.step()
    """, before=MODEL),
    healthy("jacobian-row-by-row", """
        x = torch.randn(4, requires_grad=True)
        y = net[:2](x)
        for i in range(8):
            x.grad = None
            y[i].backward(retain_graph=True)
        torch.autograd.functional.hessian(lambda v: net(v).sum(), x)
    """, before=MODEL),
    healthy("sharpness-aware-steps", """
        for x in batches:
            net(x).square().mean().backward()
            with torch.no_grad():
                nudges = [0.01 * p.grad for p in net.parameters()]
                for p, nudge in zip(net.parameters(), nudges): p.add_(nudge)
            opt.zero_grad()
            net(x).square().mean().backward()
            with torch.no_grad():
                for p, nudge in zip(net.parameters(), nudges): p.sub_(nudge)
            opt.step()
            opt.zero_grad()
    """, before=MODEL),
    healthy("adversarial-nudge-between-two-passes", """
        weight = net[0].weight
        for x in batches:
            net(x).square().mean().backward()
            backup = weight.data.clone()
            weight.data.add_(0.1 * weight.grad / weight.grad.norm())
            net(x).square().mean().backward()
            weight.data = backup
            opt.step()
            opt.zero_grad()
    """, before=MODEL),
    healthy("gradient-of-each-time-step", """
        cell, states = nn.RNNCell(4, 8), [None]
        for x in batches:
            states.append(cell(x, states[-1]))
        for h in states[1:]:
            cell.zero_grad()
            h.sum().backward(retain_graph=True)
        sizes = [h.norm() for h in states[1:]]
    """, before=MODEL),
    healthy("only-the-input-is-asked-for", """
        opt, x = torch.optim.Adam(net.parameters()), batches[0].clone().requires_grad_()
        net(x).sum().backward(inputs=[x])
    """, before=MODEL),
    healthy("term-from-a-numpy-function", """
        class Root(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.root = math.sqrt(x.item())
                return torch.tensor(ctx.root)
            @staticmethod
            def backward(ctx, grad):
                return grad / (2 * ctx.root)
        out = net(batches[0])
        (out.mean() + Root.apply(out.square().sum())).backward()
        opt.step()
    """, before=MODEL),
    healthy("term-from-an-earlier-cell", """
        out = net(batches[0])
        (out.mean() + F.mse_loss(earlier, out.detach())).backward()
    """, before=MODEL + "    earlier = net(batches[1])"),
    healthy("encoder-layer-kept-as-template", """
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        net = nn.ModuleList([layer, nn.TransformerEncoder(layer, 2)])
        opt = torch.optim.Adam(net.parameters())
        F.mse_loss(net[1](torch.randn(2, 5, 8)), torch.randn(2, 5, 8)).backward()
        opt.step()
    """),
    healthy("optimizer-that-clears", """
        class Plain(torch.optim.Optimizer):
            def step(self):
                for p in self.param_groups[0]["params"]:
                    p.data -= 0.01 * p.grad
                    p.grad.zero_()
        opt = Plain(net.parameters(), {})
        for x in batches:
            net(x).square().mean().backward()
            opt.step()
    """, before=MODEL),
    healthy("one-bad-batch-under-a-grad-scaler", """
        scaler = torch.amp.GradScaler("cpu")
        for step, x in enumerate(batches):
            opt.zero_grad()
            scaler.scale((net(x) * (1e30 if step == 3 else 1)).square().mean()).backward()
            scaler.step(opt)
            scaler.update()
    """, before=MODEL),
    healthy("plain-tensor-on-detached-features", """
        w = torch.zeros(8, requires_grad=True)
        (net[:2](batches[0]).detach() @ w - 1).square().mean().backward()
    """, before=MODEL),
    healthy("a-loss-after-each-layer", """
        h = batches[0]
        for layer in [nn.Linear(4, 4) for _ in range(5)]:
            h = layer(h).tanh()
            h.square().mean().backward(retain_graph=True)
    """, before=MODEL),
    healthy("by-products-of-a-long-forward-pass", """
        cell = nn.RNNCell(4, 8)
        for _ in range(3):
            h, sizes = None, []
            for x in torch.randn(20, 2, 4):
                h = cell(x, h)
                sizes.append(h.norm())
            h.sum().backward()
    """),
    healthy("lbfgs", """
        opt = torch.optim.LBFGS(net.parameters(), line_search_fn="strong_wolfe")
        def closure():
            opt.zero_grad()
            loss = (net(batches[0]) - 1).square().mean()
            loss.backward()
            return loss
        for _ in range(3):
            opt.step(closure)
    """, before=MODEL),
    healthy("gradients-assigned-by-hand", """
        for x in batches:
            grads = torch.autograd.grad(net(x).square().mean(), list(net.parameters()))
            for p, g in zip(net.parameters(), grads):
                p.grad = g
            opt.step()
    """, before=MODEL),
    healthy("step-inside-backward", """
        each = {p: torch.optim.SGD([p], lr=0.01) for p in net.parameters()}
        def apply(p):
            each[p].step()
            each[p].zero_grad()
        for p in net.parameters():
            p.register_post_accumulate_grad_hook(apply)
        for x in batches:
            net(x).square().mean().backward()
    """, before=MODEL),
    healthy("log-of-a-mask", """
        keep = torch.tensor([1.0, 1, 0, 1, 0, 1])
        weights = (net(batches[0]).squeeze(1) + keep.log()).softmax(0)
        best = torch.full((6,), -math.inf).maximum(weights)
        (best * torch.arange(6)).sum().backward()
    """, before=MODEL),
    healthy("infinite-slope-that-relu-stops", """
        net(batches[0]).relu().sqrt().sum().backward()
        assert net[0].weight.grad.isfinite().all()
    """, before=MODEL),
    healthy("missing-labels-dropped-early", """
        y = torch.tensor([1.0, math.nan, 2, 0, math.nan, 1])
        known = ~y.isnan()
        F.mse_loss(net(batches[0]).squeeze(1)[known], y[known]).backward()
    """, before=MODEL),
    healthy("prices-in-dollars", """
        net = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 1))
        x, y = 2000 * torch.rand(64, 3), 5e5 * torch.rand(64, 1)
        ((net(x) - y) ** 2).sum().backward()
    """),
    healthy("trained-to-convergence", """
        net, x = nn.Linear(2, 1), torch.randn(16, 2)
        opt = torch.optim.SGD(net.parameters(), lr=0.3)
        for _ in range(200):
            opt.zero_grad()
            F.mse_loss(net(x), x.sum(1, keepdim=True)).backward()
            opt.step()
    """),
    healthy("deep-residual-network", """
        blocks = [nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 16), nn.Sigmoid()) for _ in range(40)]
        h = torch.randn(8, 16)
        for block in blocks:
            h = h + block(h)
        h.square().mean().backward()
    """),
    healthy("ordinary-unrolled-recurrence", """
        embed, cell = nn.Embedding(50, 32), nn.GRUCell(32, 64)
        x, h = embed(torch.randint(50, (16, 100))), None
        for t in range(100):
            h = cell(x[:, t], h)
        h.square().mean().backward()
    """),
    healthy("custom-function-with-options", """
        class Snap(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, step, mask):
                return (x / step).round() * step * mask
            @staticmethod
            def backward(ctx, grad):
                return grad, None, None
        out = net(batches[0])
        Snap.apply(out, out.abs().max() / 7, torch.ones(6, 1)).square().sum().backward()
        opt.step()
    """, before=MODEL),
    healthy("threads-under-a-lock", """
        def train():
            for x in batches:
                with lock:
                    opt.zero_grad()
                    net(x).square().mean().backward()
                    opt.step()
        together(train, train)
    """, before=THREADS),
    healthy("threads-sum-for-one-step", """
        def shard():
            loss = net(batches[0]).square().mean()
            sync.wait()
            loss.backward()
        together(shard, shard)
        opt.step()
    """, before=THREADS),
    healthy("threads-one-after-another", """
        def shard():
            net(batches[0]).square().mean().backward()
        for _ in range(2):
            worker = threading.Thread(target=shard)
            worker.start()
            worker.join()
        shard()
        opt.step()
    """, before=THREADS),
    healthy("reparametrised-weights", """
        net = nn.Sequential(
            nn.utils.spectral_norm(nn.Linear(4, 4)),
            nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
            nn.utils.parametrizations.orthogonal(nn.Linear(4, 4)),
            nn.LazyLinear(2),
        )
        net(torch.randn(2, 4))
        opt = torch.optim.Adam(net.parameters())
        for x in torch.randn(8, 5, 4):
            opt.zero_grad()
            net(x).square().mean().backward()
            opt.step()
    """),
    healthy("sparse-embedding", """
        table = nn.Embedding(20, 4, sparse=True, padding_idx=0)
        opt = torch.optim.SparseAdam(table.parameters())
        for words in torch.randint(20, (6, 5)):
            opt.zero_grad()
            table(words).square().sum().backward()
            opt.step()
    """),
    healthy("evaluation-between-steps", """
        scores = []
        for x in batches:
            opt.zero_grad()
            net(x).square().mean().backward()
            opt.step()
            with torch.inference_mode():
                scores.append(net(x).relu_().mean())
    """, before=MODEL),
]  # fmt: skip
