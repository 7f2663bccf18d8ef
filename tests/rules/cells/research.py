"""Sound code in the styles of many fields of research."""

from tests.rules.running import healthy

CELLS = [
    healthy(
        "vq-vae-straight-through",
        """
        enc, dec, book = nn.Linear(8, 4), nn.Linear(4, 8), nn.Embedding(16, 4)
        opt = torch.optim.Adam([*enc.parameters(), *dec.parameters(), *book.parameters()])
        for _ in range(5):
            x = torch.randn(32, 8)
            z = enc(x)
            q = book(torch.cdist(z, book.weight).argmin(1))
            loss = F.mse_loss(dec(z + (q - z).detach()), x)
            loss = loss + F.mse_loss(q, z.detach()) + 0.25 * F.mse_loss(z, q.detach())
            opt.zero_grad(); loss.backward(); opt.step()
    """,
    ),
    healthy(
        "ppo-clipped",
        """
        pi, v = nn.Linear(4, 3), nn.Linear(4, 1)
        opt = torch.optim.Adam([*pi.parameters(), *v.parameters()], 1e-2)
        obs, ret = torch.randn(64, 4), torch.randn(64)
        old = torch.distributions.Categorical(logits=pi(obs))
        act = old.sample()
        old_logp, adv = old.log_prob(act).detach(), (ret - v(obs).squeeze()).detach()
        for _ in range(6):
            now = torch.distributions.Categorical(logits=pi(obs))
            ratio = (now.log_prob(act) - old_logp).exp()
            loss = -torch.min(ratio * adv, ratio.clamp(0.8, 1.2) * adv).mean()
            loss = loss + F.mse_loss(v(obs).squeeze(), ret) - 0.01 * now.entropy().mean()
            opt.zero_grad(); loss.backward(); opt.step()
    """,
    ),
    healthy(
        "soft-actor-critic",
        """
        actor, critic = nn.Linear(3, 2), nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 1))
        target, log_alpha = copy.deepcopy(critic), torch.zeros(1, requires_grad=True)
        oa, oc = torch.optim.Adam(actor.parameters()), torch.optim.Adam(critic.parameters())
        ot = torch.optim.Adam([log_alpha])
        def act(s):
            mu, log_std = actor(s).chunk(2, -1)
            d = torch.distributions.Normal(mu, log_std.clamp(-5, 2).exp())
            u = d.rsample()
            return u.tanh(), d.log_prob(u) - torch.log(1 - u.tanh() ** 2 + 1e-6)
        for _ in range(4):
            s, a, r = torch.randn(32, 3), torch.rand(32, 1), torch.randn(32, 1)
            with torch.no_grad():
                a2, lp2 = act(s)
                y = r + 0.99 * (target(torch.cat([s, a2], 1)) - log_alpha.exp() * lp2)
            oc.zero_grad(); F.mse_loss(critic(torch.cat([s, a], 1)), y).backward(); oc.step()
            a1, lp = act(s)
            oa.zero_grad()
            (log_alpha.exp().item() * lp - critic(torch.cat([s, a1], 1))).mean().backward()
            oa.step()
            ot.zero_grad(); (-log_alpha * (lp.detach() - 1)).mean().backward(); ot.step()
            for p, t in zip(critic.parameters(), target.parameters()):
                t.data.mul_(0.99).add_(0.01 * p.data)
    """,
    ),
    healthy(
        "td3-delayed-actor",
        """
        actor, critic = nn.Linear(3, 1), nn.Linear(4, 1)
        oa, oc = torch.optim.Adam(actor.parameters()), torch.optim.Adam(critic.parameters())
        for i in range(7):
            s = torch.randn(16, 3)
            oc.zero_grad(); critic(torch.randn(16, 4)).square().mean().backward(); oc.step()
            if i % 2:
                oa.zero_grad(); (-critic(torch.cat([s, actor(s).tanh()], 1)).mean()).backward()
                oa.step()
    """,
    ),
    healthy(
        "pgd-adversarial-training",
        """
        net = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3))
        opt = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(3):
            x, y = torch.randn(16, 6), torch.randint(3, (16,))
            delta = torch.zeros_like(x, requires_grad=True)
            for _ in range(4):
                F.cross_entropy(net(x + delta), y).backward()
                delta.data = (delta + 0.01 * delta.grad.sign()).clamp(-0.03, 0.03)
                delta.grad.zero_()
            opt.zero_grad(); F.cross_entropy(net(x + delta.detach()), y).backward(); opt.step()
    """,
    ),
    healthy(
        "sharpness-aware",
        """
        net = nn.Linear(5, 2); opt = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(4):
            x, y = torch.randn(8, 5), torch.randint(2, (8,))
            F.cross_entropy(net(x), y).backward()
            with torch.no_grad():
                nudges = [0.05 * p.grad / (p.grad.norm() + 1e-12) for p in net.parameters()]
                for p, e in zip(net.parameters(), nudges): p.add_(e)
            opt.zero_grad()
            F.cross_entropy(net(x), y).backward()
            with torch.no_grad():
                for p, e in zip(net.parameters(), nudges): p.sub_(e)
            opt.step(); opt.zero_grad()
    """,
    ),
    healthy(
        "maml-second-order",
        """
        net = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1))
        opt = torch.optim.Adam(net.parameters())
        for _ in range(3):
            losses = []
            for task in range(5):
                x = torch.randn(8, 1); y = (x + task).sin()
                fast = dict(net.named_parameters())
                for _ in range(4):
                    inner = F.mse_loss(torch.func.functional_call(net, fast, x), y)
                    grads = torch.autograd.grad(inner, list(fast.values()), create_graph=True)
                    fast = {k: p - 0.01 * g for (k, p), g in zip(fast.items(), grads)}
                losses.append(F.mse_loss(torch.func.functional_call(net, fast, x), y))
            opt.zero_grad(); torch.stack(losses).mean().backward(); opt.step()
    """,
    ),
    healthy(
        "first-order-maml",
        """
        net = nn.Linear(2, 1); opt = torch.optim.Adam(net.parameters())
        for _ in range(4):
            x, y = torch.randn(8, 2), torch.randn(8, 1)
            fast = list(net.parameters())
            for _ in range(5):
                grads = torch.autograd.grad(F.mse_loss(F.linear(x, *fast), y), fast)
                fast = [p - 0.1 * g for p, g in zip(fast, grads)]
            opt.zero_grad(); F.mse_loss(F.linear(x, *fast), y).backward(); opt.step()
    """,
    ),
    healthy(
        "reptile",
        """
        net = nn.Linear(2, 1); outer = torch.optim.SGD(net.parameters(), 0.5)
        for _ in range(4):
            clone = copy.deepcopy(net); inner = torch.optim.SGD(clone.parameters(), 0.1)
            for _ in range(3):
                inner.zero_grad(); clone(torch.randn(8, 2)).square().mean().backward(); inner.step()
            for p, q in zip(net.parameters(), clone.parameters()):
                p.grad = (p - q).detach()
            outer.step()
    """,
    ),
    healthy(
        "federated-averaging",
        """
        server = nn.Linear(4, 2)
        for _ in range(3):
            states = []
            for client in range(4):
                local = copy.deepcopy(server); opt = torch.optim.SGD(local.parameters(), 0.1)
                for _ in range(2):
                    loss = local(torch.randn(8, 4)).square().mean()
                    loss = loss + 0.01 * sum((a - b.detach()).square().sum() for a, b in zip(local.parameters(), server.parameters()))
                    opt.zero_grad(); loss.backward(); opt.step()
                states.append(local.state_dict())
            server.load_state_dict({k: sum(s[k] for s in states) / 4 for k in states[0]})
    """,
    ),
    healthy(
        "pinn-second-derivative",
        """
        net = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1))
        opt = torch.optim.Adam(net.parameters())
        x = torch.linspace(0, 1, 32)[:, None].requires_grad_()
        for _ in range(8):
            u = net(x)
            du, = torch.autograd.grad(u, x, torch.ones_like(u), create_graph=True)
            ddu, = torch.autograd.grad(du, x, torch.ones_like(du), create_graph=True)
            loss = (ddu + (math.pi * x).sin()).square().mean() + net(torch.tensor([[0.0], [1.0]])).square().mean()
            opt.zero_grad(); loss.backward(); opt.step()
    """,
    ),
    healthy(
        "force-field-on-forces-only",
        """
        energy = nn.Sequential(nn.Linear(3, 16), nn.SiLU(), nn.Linear(16, 1))
        opt = torch.optim.Adam(energy.parameters())
        for _ in range(4):
            pos = torch.randn(10, 3, requires_grad=True)
            force = -torch.autograd.grad(energy(pos).sum(), pos, create_graph=True)[0]
            opt.zero_grad(); F.mse_loss(force, -pos.detach()).backward(); opt.step()
    """,
    ),
    healthy(
        "langevin-sampling",
        """
        energy = nn.Sequential(nn.Linear(2, 16), nn.SiLU(), nn.Linear(16, 1))
        opt = torch.optim.Adam(energy.parameters())
        for _ in range(3):
            x = torch.randn(16, 2)
            for _ in range(8):
                x = x.detach().requires_grad_()
                g, = torch.autograd.grad(energy(x).sum(), x)
                x = x - 0.1 * g + 0.01 * torch.randn_like(x)
            loss = energy(torch.randn(16, 2) + 2).mean() - energy(x.detach()).mean()
            opt.zero_grad(); loss.backward(); opt.step()
    """,
    ),
    healthy(
        "simsiam",
        """
        f, h = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 8)), nn.Linear(8, 8)
        opt = torch.optim.SGD([*f.parameters(), *h.parameters()], 0.05)
        for _ in range(4):
            x = torch.randn(16, 8)
            a, b = f(x + 0.1 * torch.randn_like(x)), f(x + 0.1 * torch.randn_like(x))
            loss = -(F.cosine_similarity(h(a), b.detach()).mean() + F.cosine_similarity(h(b), a.detach()).mean()) / 2
            opt.zero_grad(); loss.backward(); opt.step()
    """,
    ),
    healthy(
        "simclr-masked-diagonal",
        """
        f = nn.Linear(8, 8); scale = nn.Parameter(torch.tensor(2.6))
        opt = torch.optim.AdamW([*f.parameters(), scale])
        for _ in range(4):
            z = F.normalize(f(torch.randn(16, 8)))
            sim = z @ z.T * scale.exp()
            sim.fill_diagonal_(float("-inf"))
            opt.zero_grad(); F.cross_entropy(sim, torch.arange(16).roll(8)).backward(); opt.step()
            scale.data.clamp_(0, 4.6)
    """,
    ),
    healthy(
        "fixmatch-with-no-confident-sample",
        """
        net = nn.Linear(8, 10); opt = torch.optim.SGD(net.parameters(), 0.03)
        for _ in range(4):
            x, y, u = torch.randn(8, 8), torch.randint(10, (8,)), torch.randn(32, 8)
            confidence, guess = net(u).detach().softmax(-1).max(-1)
            unlabelled = (F.cross_entropy(net(u + 0.3), guess, reduction="none") * confidence.ge(0.95).float()).mean()
            opt.zero_grad(); (F.cross_entropy(net(x), y) + unlabelled).backward(); opt.step()
    """,
    ),
    healthy(
        "distillation-from-an-unfrozen-teacher",
        """
        teacher, student = nn.Linear(8, 5), nn.Linear(8, 5)
        opt = torch.optim.Adam(student.parameters())
        for _ in range(4):
            x = torch.randn(16, 8)
            soft = (teacher(x) / 4).softmax(-1).detach()
            opt.zero_grad()
            (F.kl_div((student(x) / 4).log_softmax(-1), soft, reduction="batchmean") * 16).backward()
            opt.step()
    """,
    ),
    healthy(
        "top-one-mixture-of-experts",
        """
        class MoE(nn.Module):
            def __init__(self):
                super().__init__()
                self.gate, self.experts = nn.Linear(4, 16), nn.ModuleList(nn.Linear(4, 4) for _ in range(16))
            def forward(self, x):
                weight, chosen = self.gate(x).softmax(-1).max(-1)
                out = torch.zeros_like(x)
                for e in chosen.unique().tolist():
                    rows = chosen == e
                    out[rows] = self.experts[e](x[rows]) * weight[rows, None]
                return out
        net = MoE(); opt = torch.optim.Adam(net.parameters())
        opt.zero_grad(); net(torch.randn(6, 4)).square().mean().backward(); opt.step()
    """,
    ),
    healthy(
        "experts-run-on-empty-batches",
        """
        gate, experts = nn.Linear(4, 12), nn.ModuleList(nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4)) for _ in range(12))
        opt = torch.optim.Adam([*gate.parameters(), *experts.parameters()])
        x = torch.randn(4, 4)
        weight, chosen = gate(x).softmax(-1).topk(2)
        out = torch.zeros_like(x)
        for e, expert in enumerate(experts):
            rows, slot = torch.where(chosen == e)
            out = out.index_add(0, rows, expert(x[rows]) * weight[rows, slot, None])
        out.square().mean().backward(); opt.step()
    """,
    ),
    healthy(
        "gumbel-hard",
        """
        enc, dec = nn.Linear(6, 4), nn.Linear(4, 6)
        opt = torch.optim.Adam([*enc.parameters(), *dec.parameters()])
        for _ in range(3):
            x = torch.randn(8, 6)
            soft = (enc(x) - torch.empty(8, 4).exponential_().log()).softmax(-1)
            hard = F.one_hot(soft.argmax(-1), 4).float()
            opt.zero_grad(); F.mse_loss(dec(hard - soft.detach() + soft), x).backward(); opt.step()
    """,
    ),
    healthy(
        "quantisation-aware",
        """
        net = nn.Linear(8, 2); opt = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(4):
            scale = net.weight.abs().max().item() / 7
            w = net.weight + ((net.weight / scale).round() * scale - net.weight).detach()
            opt.zero_grad(); F.linear(torch.randn(8, 8), w, net.bias).square().mean().backward(); opt.step()
    """,
    ),
    healthy(
        "spiking-surrogate",
        """
        class Spike(torch.autograd.Function):
            @staticmethod
            def forward(ctx, v, slope):
                ctx.save_for_backward(v); ctx.slope = slope
                return (v > 0).float()
            @staticmethod
            def backward(ctx, g):
                return g / (1 + ctx.slope * ctx.saved_tensors[0].abs()) ** 2, None
        fc, out = nn.Linear(6, 12), nn.Linear(12, 2)
        opt = torch.optim.Adam([*fc.parameters(), *out.parameters()])
        v, spikes = torch.zeros(8, 12), []
        for t in range(25):
            v = 0.9 * v + fc(torch.rand(8, 6))
            s = Spike.apply(v - 1, 25)
            v = v - s.detach()
            spikes.append(s)
        F.cross_entropy(out(torch.stack(spikes).mean(0)), torch.randint(2, (8,))).backward(); opt.step()
    """,
    ),
    healthy(
        "gradient-reversal-that-starts-at-zero",
        """
        class Reverse(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, k):
                ctx.k = k
                return x.view_as(x)
            @staticmethod
            def backward(ctx, g):
                return -ctx.k * g, None
        f, c, d = nn.Linear(4, 8), nn.Linear(8, 2), nn.Linear(8, 2)
        opt = torch.optim.SGD([*f.parameters(), *c.parameters(), *d.parameters()], 0.1)
        z, y = f(torch.randn(8, 4)), torch.randint(2, (8,))
        (F.cross_entropy(c(z), y) + F.cross_entropy(d(Reverse.apply(z, 0.0)), y)).backward(); opt.step()
    """,
    ),
    healthy(
        "diffusion-with-adaln-zero",
        """
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.mlp = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
                self.ada = nn.Linear(8, 24)
                nn.init.zeros_(self.ada.weight); nn.init.zeros_(self.ada.bias)
            def forward(self, x, c):
                shift, scale, gate = self.ada(F.silu(c)).chunk(3, -1)
                return x + gate * self.mlp(F.layer_norm(x, (8,)) * (1 + scale) + shift)
        embed, blocks, head = nn.Embedding(10, 8), nn.ModuleList(Block() for _ in range(3)), nn.Linear(8, 8)
        nn.init.zeros_(head.weight); nn.init.zeros_(head.bias)
        opt = torch.optim.AdamW([*embed.parameters(), *blocks.parameters(), *head.parameters()], 1e-4)
        for _ in range(2):
            noise = torch.randn(16, 8); x, c = noise + torch.randn(16, 8), embed(torch.randint(10, (16,)))
            for block in blocks: x = block(x, c)
            opt.zero_grad(); F.mse_loss(head(x), noise).backward(); opt.step()
    """,
    ),
    healthy(
        "normalising-flow",
        """
        nets = nn.ModuleList(nn.Sequential(nn.Linear(1, 16), nn.ReLU(), nn.Linear(16, 2)) for _ in range(8))
        opt = torch.optim.Adam(nets.parameters())
        for _ in range(3):
            a, b = torch.randn(64, 2).chunk(2, 1); logdet = 0
            for net in nets:
                s, t = net(a).chunk(2, 1)
                a, b = b * s.tanh().exp() + t, a
                logdet += s.tanh()
            opt.zero_grad(); (0.5 * (a**2 + b**2) - logdet).mean().backward(); opt.step()
    """,
    ),
    healthy(
        "gaussian-process",
        """
        raw = torch.zeros(3, dtype=torch.float64, requires_grad=True); opt = torch.optim.Adam([raw], 0.1)
        x = torch.linspace(0, 5, 40).double()[:, None]; y = x.sin()[:, 0]; history = []
        for _ in range(25):
            ell, amp, noise = F.softplus(raw)
            K = amp * torch.exp(-0.5 * (x - x.T) ** 2 / ell**2) + (noise + 1e-6) * torch.eye(40)
            loss = -torch.distributions.MultivariateNormal(torch.zeros(40).double(), K).log_prob(y)
            opt.zero_grad(); loss.backward(); opt.step(); history.append(loss.item())
    """,
    ),
    healthy(
        "crf-forward-algorithm",
        """
        emit, trans = nn.Linear(4, 5), nn.Parameter(torch.randn(5, 5))
        trans.data[0, :] = -10000; trans.data[:, 4] = -10000
        opt = torch.optim.SGD([*emit.parameters(), trans], 0.01)
        scores, tags = emit(torch.randn(60, 4)), torch.randint(1, 4, (60,))
        alpha, gold = torch.full((5,), -10000.0), 0; alpha[0] = 0
        for t in range(60):
            alpha = torch.logsumexp(alpha[None] + trans, 1) + scores[t]
            gold = gold + scores[t, tags[t]] + trans[tags[t], tags[t - 1] if t else 0]
        (alpha.logsumexp(0) - gold).backward(); opt.step()
    """,
    ),
    healthy(
        "ctc-with-zero-infinity",
        """
        net = nn.Linear(4, 6); opt = torch.optim.Adam(net.parameters())
        logp = net(torch.randn(5, 3, 4)).log_softmax(-1)
        F.ctc_loss(logp, torch.randint(1, 6, (3, 7)), [5, 5, 5], [2, 7, 3], zero_infinity=True).backward()
        opt.step()
    """,
    ),
    healthy(
        "sinkhorn-then-detach",
        """
        f, protos = nn.Linear(8, 8), nn.Linear(8, 5, bias=False)
        opt = torch.optim.SGD([*f.parameters(), *protos.parameters()], 0.1)
        for step in range(4):
            scores = protos(F.normalize(f(torch.randn(16, 8))))
            q = (scores.detach() / 0.05).exp()
            for _ in range(3):
                q /= q.sum(0, keepdim=True); q /= q.sum(1, keepdim=True)
            opt.zero_grad(); (-(q * (scores / 0.1).log_softmax(1)).sum(1).mean()).backward()
            protos.weight.grad = None
            opt.step()
    """,
    ),
    healthy(
        "neural-ode-rk4",
        """
        f = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2)); opt = torch.optim.Adam(f.parameters())
        for _ in range(3):
            y, path = torch.randn(4, 2), []
            for _ in range(40):
                k1 = f(y); k2 = f(y + 0.05 * k1); k3 = f(y + 0.05 * k2); k4 = f(y + 0.1 * k3)
                y = y + 0.1 / 6 * (k1 + 2 * k2 + 2 * k3 + k4); path.append(y)
            opt.zero_grad(); torch.stack(path).abs().mean().backward(); opt.step()
    """,
    ),
    healthy(
        "deep-equilibrium-one-step-gradient",
        """
        inject, cell, head = nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 1)
        opt = torch.optim.Adam([*inject.parameters(), *cell.parameters(), *head.parameters()])
        for _ in range(3):
            x, z = inject(torch.randn(8, 4)), torch.zeros(8, 8)
            with torch.no_grad():
                for _ in range(30): z = (cell(z) + x).tanh()
            opt.zero_grad(); head((cell(z) + x).tanh()).square().mean().backward(); opt.step()
    """,
    ),
    healthy(
        "integrated-gradients",
        """
        net = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3)).eval()
        x, total = torch.randn(1, 6), []
        for alpha in torch.linspace(0, 1, 20):
            point = (alpha * x).requires_grad_()
            scores = net(point)
            scores[0, scores.argmax()].backward()
            total.append(point.grad)
        attribution = x * torch.stack(total).mean(0)
    """,
    ),
    healthy(
        "grad-cam-for-each-class",
        """
        net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 10))
        kept = {}
        net[1].register_forward_hook(lambda m, i, o: (o.retain_grad(), kept.update(a=o))[1])
        scores, maps = net(torch.randn(1, 1, 8, 8)), []
        for c in range(10):
            net.zero_grad(); kept["a"].grad = None
            scores[0, c].backward(retain_graph=True)
            maps.append((kept["a"].grad.mean((2, 3), keepdim=True) * kept["a"].detach()).sum(1).relu())
    """,
    ),
    healthy(
        "hessian-power-iteration",
        """
        net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)); params = list(net.parameters())
        grads = torch.autograd.grad(net(torch.randn(16, 4)).square().mean(), params, create_graph=True)
        flat = torch.cat([g.flatten() for g in grads]); v = torch.randn_like(flat)
        for _ in range(15):
            hv = torch.cat([h.flatten() for h in torch.autograd.grad(flat @ v, params, retain_graph=True)])
            v = hv / hv.norm()
    """,
    ),
    healthy(
        "elastic-weight-consolidation",
        """
        net = nn.Linear(4, 3); opt = torch.optim.SGD(net.parameters(), 0.01)
        fisher = [torch.zeros_like(p) for p in net.parameters()]
        for x in torch.randn(12, 1, 4):
            net.zero_grad(); logp = net(x).log_softmax(1)
            F.nll_loss(logp, logp.argmax(1)).backward()
            for f, p in zip(fisher, net.parameters()): f += p.grad**2 / 12
        anchor = [p.detach().clone() for p in net.parameters()]
        for _ in range(4):
            penalty = sum((f * (p - a) ** 2).sum() for f, p, a in zip(fisher, net.parameters(), anchor))
            opt.zero_grad(); (net(torch.randn(8, 4)).square().mean() + 10 * penalty).backward(); opt.step()
    """,
    ),
    healthy(
        "per-sample-clipping",
        """
        net = nn.Linear(4, 2); opt = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(3):
            sums = [torch.zeros_like(p) for p in net.parameters()]
            for x in torch.randn(6, 4):
                net(x).square().sum().backward()
                nn.utils.clip_grad_norm_(net.parameters(), 1.0)
                for s, p in zip(sums, net.parameters()): s += p.grad; p.grad = None
            for s, p in zip(sums, net.parameters()): p.grad = (s + 0.1 * torch.randn_like(s)) / 6
            opt.step(); opt.zero_grad()
    """,
    ),
    healthy(
        "gradient-cache",
        """
        enc = nn.Linear(6, 4); opt = torch.optim.Adam(enc.parameters())
        for _ in range(3):
            chunks = torch.randn(4, 8, 6)
            with torch.no_grad(): reps = torch.cat([enc(c) for c in chunks])
            reps.requires_grad_()
            F.cross_entropy(reps @ reps.T, torch.arange(32)).backward()
            for c, g in zip(chunks, reps.grad.split(8)): enc(c).backward(g)
            opt.step(); opt.zero_grad()
    """,
    ),
    healthy(
        "pipeline-stages-by-hand",
        """
        first, second = nn.Linear(4, 8), nn.Linear(8, 1)
        opt = torch.optim.SGD([*first.parameters(), *second.parameters()], 0.1)
        for _ in range(3):
            sent = [first(x).relu() for x in torch.randn(6, 4, 4)]
            received = [h.detach().requires_grad_() for h in sent]
            for h in received: second(h).square().mean().backward()
            for h, r in zip(sent, received): h.backward(r.grad)
            opt.step(); opt.zero_grad()
    """,
    ),
    healthy(
        "master-weights-and-a-static-loss-scale",
        """
        net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2)).bfloat16()
        master = [p.detach().float().requires_grad_() for p in net.parameters()]
        opt = torch.optim.SGD(master, 0.1)
        for _ in range(4):
            net.zero_grad()
            (F.cross_entropy(net(torch.randn(8, 8).bfloat16()).float(), torch.randint(2, (8,))) * 2**20).backward()
            for m, p in zip(master, net.parameters()): m.grad = p.grad.float() / 2**20
            opt.step()
            for m, p in zip(master, net.parameters()): p.data.copy_(m.data)
    """,
    ),
    healthy(
        "pruned-and-spectral-normed",
        """
        from torch.nn.utils import prune, spectral_norm
        net = nn.Sequential(spectral_norm(nn.Linear(8, 8)), nn.ReLU(), nn.Linear(8, 2))
        prune.l1_unstructured(net[2], "weight", 0.8)
        opt = torch.optim.Adam(net.parameters())
        for _ in range(6):
            opt.zero_grad(); (net(torch.randn(8, 8)).mean() - net(torch.randn(8, 8)).mean()).backward(); opt.step()
    """,
    ),
    healthy(
        "missing-targets-masked-first",
        """
        net = nn.Linear(4, 3); opt = torch.optim.Adam(net.parameters())
        for _ in range(3):
            y = torch.randn(16, 3); y[torch.rand(16, 3) < 0.3] = float("nan")
            error = net(torch.randn(16, 4)) - y
            opt.zero_grad(); error[~y.isnan()].square().mean().backward(); opt.step()
    """,
    ),
    healthy(
        "style-transfer-with-large-weights",
        """
        feats = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3)).requires_grad_(False)
        gram = lambda f: f.flatten(2) @ f.flatten(2).mT
        style = gram(feats(torch.rand(1, 3, 16, 16) * 255)); image = (torch.rand(1, 3, 16, 16) * 255).requires_grad_()
        opt = torch.optim.Adam([image], 1.0)
        for _ in range(5):
            opt.zero_grad(); (1e3 * F.mse_loss(gram(feats(image)), style)).backward(); opt.step()
    """,
    ),
    healthy(
        "house-prices-in-raw-units",
        """
        net = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 1)); opt = torch.optim.Adam(net.parameters(), 0.01)
        x = torch.rand(64, 3) * torch.tensor([200.0, 5, 80]); y = 3000 * x[:, :1] + 50000
        for _ in range(20):
            opt.zero_grad(); F.mse_loss(net(x), y).backward(); opt.step()
    """,
    ),
    healthy(
        "converges-to-an-exact-fit",
        """
        w = torch.zeros(2, requires_grad=True); x = torch.randn(32, 2); y = x @ torch.tensor([2.0, -1.0])
        for _ in range(150):
            ((x @ w - y) ** 2).mean().backward()
            with torch.no_grad(): w -= 0.3 * w.grad
            w.grad.zero_()
    """,
    ),
    healthy(
        "multi-task-with-one-head-a-batch",
        """
        trunk, heads = nn.Linear(4, 8), nn.ModuleList(nn.Linear(8, 1) for _ in range(3))
        opt = torch.optim.Adam([*trunk.parameters(), *heads.parameters()])
        for step in range(6):
            opt.zero_grad(); heads[step % 3](trunk(torch.randn(8, 4))).square().mean().backward(); opt.step()
    """,
    ),
    healthy(
        "losses-balanced-by-their-own-size",
        """
        net = nn.Linear(4, 2); opt = torch.optim.Adam(net.parameters())
        for _ in range(4):
            out = net(torch.randn(8, 4)); a, b = out[:, 0].square().mean(), out[:, 1].abs().mean()
            opt.zero_grad(); (a / a.detach() + b / b.item()).backward(); opt.step()
    """,
    ),
    healthy(
        "a-term-switched-off-by-its-weight",
        """
        enc, dec, aux = nn.Linear(6, 4), nn.Linear(2, 6), nn.Linear(2, 1)
        opt = torch.optim.Adam([*enc.parameters(), *dec.parameters(), *aux.parameters()])
        for step in range(3):
            x = torch.randn(8, 6); mu, logvar = enc(x).chunk(2, 1)
            z = mu + (0.5 * logvar).exp() * torch.randn_like(mu)
            kl = -0.5 * (1 + logvar - mu**2 - logvar.exp()).mean()
            loss = F.mse_loss(dec(z), x) + step / 100 * kl + 0.0 * aux(z).square().mean()
            opt.zero_grad(); loss.backward(); opt.step()
    """,
    ),
    healthy(
        "reinforce-over-episodes",
        """
        policy = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2), nn.Softmax(-1))
        opt = torch.optim.Adam(policy.parameters())
        for _ in range(4):
            logps, rewards, state = [], [], np.zeros(4, "f")
            for t in range(20):
                d = torch.distributions.Categorical(policy(torch.from_numpy(state))); a = d.sample()
                logps.append(d.log_prob(a)); state = (state + a.item() - 0.5).astype("f"); rewards.append(float(state[0]))
            returns = torch.tensor(rewards).flip(0).cumsum(0).flip(0)
            opt.zero_grad(); (-(torch.stack(logps) * returns).sum()).backward(); opt.step()
    """,
    ),
    healthy(
        "matched-with-numpy",
        """
        net = nn.Linear(4, 2); opt = torch.optim.Adam(net.parameters())
        for _ in range(3):
            boxes, truth = net(torch.randn(6, 4)), torch.randn(3, 2)
            match = torch.as_tensor(torch.cdist(boxes, truth).detach().numpy().argmin(0))
            opt.zero_grad(); F.l1_loss(boxes[match], truth).backward(); opt.step()
    """,
    ),
    healthy(
        "graph-attention-with-scatter",
        """
        lin, att = nn.Linear(4, 8), nn.Linear(16, 1); opt = torch.optim.Adam([*lin.parameters(), *att.parameters()])
        src, dst = torch.randint(12, (2, 20))
        for _ in range(3):
            h = lin(torch.randn(14, 4)); e = att(torch.cat([h[src], h[dst]], 1))[:, 0]
            top = torch.full((14,), -math.inf).scatter_reduce(0, dst, e.detach(), "amax")
            w = (e - top[dst]).exp(); w = w / torch.zeros(14).index_add(0, dst, w)[dst]
            degree = torch.bincount(dst, minlength=14).float().pow(-0.5); degree[degree.isinf()] = 0
            out = torch.zeros(14, 8).index_add(0, dst, w[:, None] * h[src]) * degree[:, None]
            opt.zero_grad(); out.square().mean().backward(); opt.step()
    """,
    ),
    healthy(
        "linear-probe-beside-training",
        """
        body, head, probe = nn.Linear(4, 8), nn.Linear(8, 4), nn.Linear(8, 2)
        opt = torch.optim.Adam([*body.parameters(), *head.parameters(), *probe.parameters()])
        for _ in range(3):
            x = torch.randn(8, 4); z = body(x)
            loss = F.mse_loss(head(z), x) + F.cross_entropy(probe(z.detach()), torch.randint(2, (8,)))
            opt.zero_grad(); loss.backward(); opt.step()
    """,
    ),
    healthy(
        "frozen-for-the-first-steps",
        """
        net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1)); opt = torch.optim.Adam(net.parameters())
        for step in range(6):
            net[0].requires_grad_(step >= 3)
            opt.zero_grad(); net(torch.randn(8, 4)).square().mean().backward(); opt.step()
    """,
    ),
    healthy(
        "skips-a-bad-batch",
        """
        net = nn.Linear(4, 1); opt = torch.optim.SGD(net.parameters(), 0.1)
        for step in range(5):
            x = torch.randn(8, 4); keep = torch.rand(8) < (0 if step == 2 else 2)
            loss = net(x)[keep].square().mean()
            if not loss.isfinite(): continue
            opt.zero_grad(); loss.backward(); opt.step()
    """,
    ),
    healthy(
        "fourier-layer",
        """
        w = nn.Parameter(torch.randn(4, 4, 5, dtype=torch.cfloat) / 16); lift = nn.Conv1d(1, 4, 1)
        opt = torch.optim.Adam([w, *lift.parameters()])
        for _ in range(3):
            f = torch.fft.rfft(lift(torch.randn(6, 1, 32))); out = torch.zeros_like(f)
            out[..., :5] = torch.einsum("bim,iom->bom", f[..., :5], w)
            opt.zero_grad(); torch.fft.irfft(out).square().mean().backward(); opt.step()
    """,
    ),
    healthy(
        "volume-rendering",
        """
        net = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 4)); opt = torch.optim.Adam(net.parameters())
        for _ in range(3):
            raw = net(torch.randn(16, 12, 3)); gaps = torch.cat([torch.full((11,), 0.1), torch.tensor([1e10])])
            alpha = 1 - torch.exp(-raw[..., 3].relu() * gaps)
            light = torch.cumprod(torch.cat([torch.ones(16, 1), 1 - alpha + 1e-10], 1), 1)[:, :-1]
            rgb = ((alpha * light)[..., None] * raw[..., :3].sigmoid()).sum(1)
            opt.zero_grad(); F.mse_loss(rgb, torch.rand(16, 3)).backward(); opt.step()
    """,
    ),
    healthy(
        "preference-tuning-at-its-start",
        """
        policy = nn.Sequential(nn.Embedding(20, 8), nn.Linear(8, 20)); reference = copy.deepcopy(policy)
        opt = torch.optim.AdamW(policy.parameters(), 1e-6)
        score = lambda m, t: m(t[:, :-1]).log_softmax(-1).gather(2, t[:, 1:, None]).sum((1, 2))
        for _ in range(3):
            good, bad = torch.randint(20, (2, 4, 9))
            with torch.no_grad(): margin = score(reference, good) - score(reference, bad)
            opt.zero_grad()
            (-F.logsigmoid(0.1 * (score(policy, good) - score(policy, bad) - margin)).mean()).backward(); opt.step()
    """,
    ),
    healthy(
        "ratio-to-its-own-detached-self",
        """
        policy = nn.Linear(4, 6); opt = torch.optim.AdamW(policy.parameters())
        for _ in range(3):
            logp = policy(torch.randn(8, 4)).log_softmax(-1)[:, 0]; reward = torch.randn(8)
            opt.zero_grad(); (-(logp - logp.detach()).exp() * (reward - reward.mean())).mean().backward(); opt.step()
    """,
    ),
    healthy(
        "score-distillation",
        """
        image, critic = nn.Parameter(torch.randn(1, 8)), nn.Linear(8, 8); opt = torch.optim.Adam([image], 0.01)
        for _ in range(4):
            latent, noise = image.tanh(), torch.randn(1, 8)
            with torch.no_grad(): push = critic(latent + noise) - noise
            opt.zero_grad(); F.mse_loss(latent, (latent - push).detach(), reduction="sum").backward(); opt.step()
    """,
    ),
    healthy(
        "free-adversarial-training",
        """
        net = nn.Linear(6, 3); opt = torch.optim.SGD(net.parameters(), 0.1); noise = torch.zeros(8, 6)
        x, y = torch.randn(8, 6), torch.randint(3, (8,))
        for _ in range(5):
            delta = noise.clone().requires_grad_()
            opt.zero_grad(); F.cross_entropy(net(x + delta), y).backward(); opt.step()
            noise = (noise + 0.01 * delta.grad.sign()).clamp(-0.03, 0.03)
    """,
    ),
    healthy(
        "momentum-kept-in-the-gradient",
        """
        w = torch.randn(4, requires_grad=True); opt = torch.optim.SGD([w], 0.01)
        for _ in range(6):
            (w - 1).square().sum().backward(); opt.step()
            w.grad.mul_(0.9)
    """,
    ),
]
