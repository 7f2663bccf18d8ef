"""What hand-written training loops do besides forward, backward and step."""

from tests.real.running import Case, lines_of, modules_of, nodes_of, phases_of

MLP = """
    model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
    optimizer = torch.optim.Adam(model.parameters())
    x, y = torch.randn(8, 4), torch.randn(8, 1)
"""
LAST_LAYER = "model[2].weight"


def test_autocast_with_a_scaler_that_overflows_at_first(notebook):
    cell = """
        for _ in range(6):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = F.mse_loss(model(x), y)
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            scaler.step(optimizer)
            scaler.update()
    """
    scaler = "    scaler = torch.amp.GradScaler('cpu', init_scale=2.0**18)"
    case = Case(MLP + scaler, cell, "model, optimizer, scaler")
    trace = notebook.trace(case)
    assert 0 < phases_of(trace).count("Adam") < 6
    assert ("float16",) in {node.dtypes for node in nodes_of(trace) if node.module == "model.0"}
    notebook.stop(case, LAST_LAYER, call=6)


def test_a_data_loader_with_workers(notebook):
    cell = """
        rows = torch.utils.data.TensorDataset(x, y)
        loader = torch.utils.data.DataLoader(rows, batch_size=2, shuffle=True, num_workers=2)
        for inputs, targets in loader:
            optimizer.zero_grad()
            F.mse_loss(model(inputs), targets).backward()
            optimizer.step()
    """
    case = Case(MLP, cell, "model, optimizer")
    trace = notebook.trace(case)
    assert lines_of(trace) == {"F.mse_loss(model(inputs), targets).backward()"}
    assert phases_of(trace) == ["forward", "backward", "Adam"] * 4
    assert [thread.role for thread in trace.threads] == ["main"]
    notebook.stop(case, LAST_LAYER, call=2)


def test_lbfgs(notebook):
    cell = """
        optimizer = torch.optim.LBFGS(model.parameters(), max_iter=5, line_search_fn="strong_wolfe")
        def closure():
            optimizer.zero_grad()
            loss = F.mse_loss(model(x), y)
            loss.backward()
            return loss
        for _ in range(2):
            optimizer.step(closure)
    """
    case = Case(MLP, cell, "model, optimizer")
    trace = notebook.trace(case)
    assert lines_of(trace) == {"loss = F.mse_loss(model(x), y)"}
    assert phases_of(trace)[:3] == ["LBFGS", "forward", "backward"]
    assert "inside the closure" in notebook.stop(case, LAST_LAYER, call=3).reply["evalue"]


def test_a_gradient_penalty(notebook):
    cell = """
        generator = nn.Linear(2, 4)
        fake = generator(torch.randn(8, 2)).detach()
        mixed = torch.lerp(x, fake, torch.rand(8, 1)).requires_grad_()
        (slope,) = torch.autograd.grad(model(mixed).sum(), mixed, create_graph=True)
        penalty = (slope.norm(dim=1) - 1).square().mean()
        (model(fake).mean() - model(x).mean() + 10 * penalty).backward()
        optimizer.step()
    """
    case = Case(MLP, cell, "model, optimizer, slope")
    first, second = notebook.trace(case).passes
    assert (first.kind, first.create_graph, second.kind) == ("grad", True, "backward")
    (twice,) = [node for node in second.nodes if node.name == "TanhBackwardBackward0"]
    assert (twice.module, twice.location) == ("model.1", first.location)
    notebook.stop(case, "model[2].bias")


FUNCTIONAL = """
    from torch.func import functional_call, grad, jacrev, vmap
    weights = {name: p.detach() for name, p in model.named_parameters()}
    def loss_of(weights, row, target):
        return F.mse_loss(functional_call(model, weights, row), target)
"""


def test_vmap_of_grad_and_jacrev(notebook):
    cell = """
        per_row = vmap(grad(loss_of), in_dims=(None, 0, 0))(weights, x, y)
        jacobian = jacrev(model)(x[0])
        jacobian.square().sum().backward()
    """
    case = Case(MLP + FUNCTIONAL, cell, "model, per_row, jacobian")
    trace = notebook.trace(case)
    assert [run.kind for run in trace.passes] == ["grad", "grad", "backward"]
    assert "return F.mse_loss(functional_call(model, weights, row), target)" in lines_of(trace)
    assert all("model.1" in {node.module for node in run.nodes} for run in trace.passes)
    notebook.stop(case, LAST_LAYER)


def test_a_stop_inside_a_transform_leaves_none_in_force(notebook):
    cell = """
        def stopping(row):
            hidden = model[0](row)
            hidden.register_hook(lambda gradient: press_stop())
            return hidden.sum()
        vmap(grad(stopping))(x)
    """
    case = Case(MLP + FUNCTIONAL, cell)
    notebook.set_up(case)
    result, trace = notebook.run_traced(case)
    assert (result.error, trace.passes[0].status) == ("KeyboardInterrupt", "interrupted")
    notebook.kernel.check("model(x).sum().backward()")
    assert notebook.kernel.eval("torch._C._functorch.peek_interpreter_stack()") is None


def test_evaluation_under_inference_mode_keeps_the_fused_encoder(notebook):
    setup = """
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        model = nn.TransformerEncoder(layer, 2)
        optimizer = torch.optim.Adam(model.parameters())
        x, padding = torch.randn(3, 5, 16), torch.arange(5) >= torch.tensor([[5], [3], [2]])
    """
    cell = """
        outputs = []
        for epoch in range(2):
            model.train()
            optimizer.zero_grad()
            F.mse_loss(model(x, src_key_padding_mask=padding), x).backward()
            optimizer.step()
            model.eval()
            with torch.inference_mode():
                outputs += [model(x), model(x, src_key_padding_mask=padding)]
    """
    case = Case(setup, cell, "model, optimizer, outputs")
    trace = notebook.trace(case)
    # Only the fused path, which works on nested tensors, gives zeros for padding.
    assert notebook.kernel.eval("outputs[-1][padding].count_nonzero().item()") == 0
    assert "model.layers.1.self_attn" in modules_of(trace)
    assert phases_of(trace) == ["forward", "backward", "Adam"] * 2
    notebook.stop(case, "model.layers[1].linear1.weight", call=2)


def test_a_cell_that_profiles_itself_sees_the_same_ops_and_its_labels_show(notebook):
    cell = """
        with torch.profiler.profile(record_shapes=True) as profile:
            with torch.profiler.record_function("encode"):
                hidden = model[:2](x)
                with torch.profiler.record_function("decode"):
                    out = model[2](hidden)
            loss = F.mse_loss(out, y)
            with torch.profiler.record_function("learn"):
                loss.backward()
                optimizer.step()
        ops = [event.name for event in profile.events()]
    """
    case = Case(MLP, cell, "model, optimizer, ops")
    trace = notebook.trace(case)
    regions = {(node.module, node.region) for node in nodes_of(trace) if not node.parameter}
    assert regions == {
        ("model.0", "encode"),
        ("model.1", "encode"),
        ("model.2", "decode"),
        (None, None),
    }
    notebook.stop(case, LAST_LAYER)


def test_a_cell_that_detects_anomalies(notebook):
    cell = """
        with torch.autograd.detect_anomaly():
            loss = F.mse_loss(model(x), y)
            loss.backward()
    """
    case = Case(MLP, cell)
    assert lines_of(notebook.trace(case)) == {"loss = F.mse_loss(model(x), y)"}
    notebook.stop(case, LAST_LAYER)


def test_an_anomaly_raises_as_it_does_untraced_and_is_explained(notebook):
    cell = """
        with torch.autograd.detect_anomaly():
            distance = (model(x) * 0).square().sum().sqrt()
            distance.backward()
    """
    case = Case(MLP, cell)
    notebook.set_up(case)
    plain = notebook.kernel.run(cell.replace("\n        ", "\n"))
    result, trace = notebook.run_traced(case)
    assert (result.error, result.reply["evalue"]) == ("RuntimeError", plain.reply["evalue"])
    assert [(found.kind, found.location.line) for found in trace.findings] == [
        ("nonfinite-grad", 3)
    ]


def test_a_cell_with_saved_tensors_hooks_has_them_called_as_often(notebook):
    cell = """
        calls = []
        def pack(tensor):
            calls.append("pack")
            return tensor.detach().bfloat16()
        def unpack(small):
            calls.append("unpack")
            return small.float()
        with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
            hidden = model[:2](x)
        with torch.autograd.graph.save_on_cpu():
            loss = F.mse_loss(model[2](hidden), y)
        loss.backward()
        optimizer.step()
    """
    case = Case(MLP, cell, "model, optimizer, calls")
    trace = notebook.trace(case)
    assert lines_of(trace) == {"hidden = model[:2](x)", "loss = F.mse_loss(model[2](hidden), y)"}
    notebook.stop(case, LAST_LAYER)
