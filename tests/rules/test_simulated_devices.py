"""Findings on devices with threads of their own, whose values are not read op by op."""

import json

from tests.support.process import run_script

SCRIPT = """
    import json, torch, autograd_magic as am
    am.simulate_devices()
    from tests.rules.running import run

    CELLS = {
        "stray": '''
            net = nn.Linear(3, 1).to("sim:0")
            x = torch.randn(4, 3)
            net(x.tanh()).sum().backward()
        ''',
        "two devices": '''
            a = torch.ones(2, requires_grad=True).to("sim:0")
            b = torch.ones(2).to("sim:1")
            (a * b).sum().backward()
        ''',
        "forward": '''
            w = nn.Parameter(torch.zeros(4).to("sim:0"))
            y = w.log()
            (y * w).sum().cpu().backward()
        ''',
        "gradient": '''
            w = nn.Parameter(torch.zeros(4).to("sim:0"))
            y = w.sqrt()
            (y + w).sum().backward()
        ''',
        "mask": '''
            w = nn.Parameter(torch.randn(3, 3).to("sim:0"))
            future = torch.ones(3, 3, dtype=torch.bool).triu(1).to("sim:0")
            w.masked_fill(future, -math.inf).softmax(-1).square().sum().backward()
        ''',
        "training": '''
            net = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1)).to("sim:0")
            opt = torch.optim.SGD(net.parameters(), lr=0.1)
            for x in torch.randn(6, 5, 3):
                opt.zero_grad()
                net(x.to("sim:0")).square().mean().backward()
                opt.step()
        ''',
    }
    found = {}
    for name, source in CELLS.items():
        outcome = run(source)
        assert not outcome.faults, outcome.faults
        found[name] = [
            [f.kind, f.location.line, [x.line for x in f.related.values()], f.message]
            for f in outcome.trace.findings
        ]
    print(json.dumps(found))
"""


def test_findings_on_simulated_devices(tmp_path):
    found = json.loads(run_script(tmp_path, SCRIPT).stdout.splitlines()[-1])
    assert {name: [finding[:3] for finding in findings] for name, findings in found.items()} == {
        "stray": [["device-mismatch", 4, [3]]],
        "two devices": [["device-mismatch", 4, [2]]],
        "forward": [["nonfinite-forward", 3, [4]]],
        "gradient": [["nonfinite-grad", 3, [4]]],
        "mask": [],
        "training": [],
    }
    assert "[4, 3] on cpu" in found["stray"][0][3]
    assert "`net.weight` [1, 3] on sim:0" in found["stray"][0][3]
